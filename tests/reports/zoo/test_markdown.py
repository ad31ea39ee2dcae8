import pytest
from markdown_it import MarkdownIt
from zoo_results import AWKWARD_TEXTS, built, failed, run, runs_full_of

from graphmill.reports.zoo import markdown_passes, markdown_summary
from graphmill.reports.zoo.markdown import escape


def tokens(markdown):
    blocks = MarkdownIt().enable(["table", "strikethrough"]).parse(markdown)
    return [token for block in blocks for token in (block, *(block.children or ()))]


def test_the_summary():
    result = run(built(), failed(stale=True), orphans=["old"])
    assert markdown_summary(result, run(built(nodes_after=700), built("bad.onnx"))).split(
        "\n\n"
    ) == [
        "## 1 of 2 models failed",
        "1 failed, 1 verified. The run of 2030-05-17 03:00 UTC took 2.0 s. "
        "Nodes 1,200 → 600 (**-50%**), size 9.00 → 8.50 MB (**-5.6%**).",
        "### Failures",
        r"- **bad\.onnx**: it is empty (new in this run\; stale\: an earlier output stands)",
        "### Since the last run",
        "- **Broke**: bad\\.onnx\n- **Better**: a\\.onnx (nodes 700 → 600)",
        "### Models",
        "| Model | Status | Nodes | Size | Error | Time |\n"
        "|:--|:--|--:|--:|--:|--:|\n"
        "| bad\\.onnx | **failed, stale** |  |  |  | 0.0 s |\n"
        "| a\\.onnx | verified | 1,200 → 600 | 9.00 → 8.50 MB | 2\\.0e\\-7 | 1.2 s |",
        "### Outputs without a source",
        "- old\\: its source is gone\n",
    ]


def test_the_passes():
    assert markdown_passes(built()).splitlines()[-2:] == [
        "| fold | 1,000 | -200 | cached |  |",
        "| fuse | 600 | -400 | 500 ms | gelu\\-fusion (50) |",
    ]
    assert markdown_passes(failed("b")) == "### b\n\n**Failed**: it is empty\n"


@pytest.mark.parametrize("text", AWKWARD_TEXTS)
def test_users_text_stays_text(text):
    def render(text):
        now, before = runs_full_of(text)
        parts = [markdown_summary(now, before), *map(markdown_passes, now.models)]
        return tokens("\n".join(parts))

    awkward, plain = render(text), render("PLAIN")
    assert [token.type for token in awkward] == [token.type for token in plain]
    assert [token.content for token in awkward if token.type == "text"] == [
        token.content.replace("PLAIN", text) for token in plain if token.type == "text"
    ]


def test_line_breaks_and_addresses_do_nothing():
    assert escape("a\n# b") == r"a\\n\# b"
    for address in ("www.example.org", "https://example.org", "@someone", "#12"):
        shown = escape(address).replace("\\", "")
        assert address not in shown
        assert shown.replace("\u2060", "") == address


def test_the_length_has_a_bound():
    noise = "[語" * 400
    before = run(*(built(f"{noise}{n}") for n in range(300)))
    models = [failed(model.name, reason=noise) for model in before.models]
    summary = markdown_summary(run(*models, orphans=[noise] * 99, warnings=[noise] * 99), before)
    assert len(summary.encode()) < 65_536
    assert summary.count("more left out") == 5
