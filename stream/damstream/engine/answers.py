"""The answers to recent commands, kept so that a retry is answered again and not carried out again."""

from damstream.state import State
from damstream.types.commands import Answer

_KEPT = 1000  # a retry comes within minutes, and people send the commands


class Answers:
    def __init__(self, state: State) -> None:
        self._state = state

    def get(self, id: str) -> Answer | None:
        answer: Answer | None = self._state.get(f"answer/{id}", Answer)
        return answer

    def keep(self, answer: Answer) -> Answer:
        ids = self._state.get("answered", list[str]) or []
        if answer.id not in ids:
            ids.append(answer.id)
            self._state.put(f"answer/{answer.id}", answer)
            for id in ids[:-_KEPT]:
                self._state.delete(f"answer/{id}")
            self._state.put("answered", ids[-_KEPT:])
        return answer
