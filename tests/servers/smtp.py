"""A mail server that keeps what it is sent."""

from email import message_from_bytes, policy

from aiosmtpd.controller import Controller

from tests.servers.process import free_port


class MailServer:
    """Set `refuses` to a function of a message, to have it refuse some."""

    def __init__(self):
        self.messages, self.refuses, self.port = [], lambda message: False, free_port()
        self._controller = Controller(
            self, hostname="127.0.0.1", port=self.port, server_hostname="test", ready_timeout=60
        )

    def url(self, to="duty"):
        return f"mailto://127.0.0.1:{self.port}?from=dam@example.org&to={to}@example.org"

    def to(self, name="duty"):
        return [message for message in self.messages if f"{name}@example.org" in message["To"]]

    async def handle_DATA(self, server, session, envelope):
        message = message_from_bytes(envelope.content, policy=policy.default)
        if self.refuses(message):
            return "554 Refused"
        self.messages.append(message)
        return "250 OK"

    def __enter__(self):
        self._controller.start()
        return self

    def __exit__(self, *exception):
        self._controller.stop()
