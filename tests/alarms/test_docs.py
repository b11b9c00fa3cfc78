from damstream.site.file import parse_site
from tests.alarms.timeline import Timeline
from tests.pages import blocks


def test_the_example_gives_the_sentence_shown():
    dam = Timeline(parse_site(blocks("alarms.md", "toml")[0]))
    dam.read(Drain4=26.1)
    assert dam.last.message == blocks("alarms.md", "text")[0].strip()
    assert dam.last.response.startswith("Check the water")
