"""The manual's examples run, its links lead somewhere, and its reference is current."""

import json
import re
import runpy
from pathlib import Path

import pytest
from conftest import ROOT

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.mark.parametrize(
    "page",
    [
        "README.md",
        "docs/goals-and-data.md",
        "docs/networks.md",
        "docs/python.md",
        "docs/python-arrays.md",
        "docs/python-networks.md",
        "docs/studies.md",
        "docs/tutorial.md",
    ],
)
def test_a_pages_examples_run(page, run_page):
    run_page(page)


def test_the_troubleshooting_guide_finds_its_two_mistakes(run_page):
    with pytest.warns() as warned:
        run_page("docs/troubleshooting.md")
    said = " ".join(str(warning.message) for warning in warned)
    assert "its space is from -1 to 1" in said and "seed" in said


def test_both_trackers_get_every_evaluation(run_page, monkeypatch, tmp_path):
    for name in ("WANDB_CACHE_DIR", "WANDB_CONFIG_DIR", "WANDB_DATA_DIR"):
        monkeypatch.setenv(name, str(tmp_path))
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    page = run_page("docs/tracking.md")
    page["wandb"].teardown()
    lines = [line for line in page["run"].metrics if "eval/mean_reward" in line]
    expected = [(line["step"], line["eval/mean_reward"]) for line in lines]
    assert len(expected) == 5

    client = page["mlflow"].MlflowClient()
    history = client.get_metric_history(page["tracked"].info.run_id, "eval/mean_reward")
    assert [(metric.step, metric.value) for metric in history] == expected
    # Both runs have one seed, and W&B's offline file holds each logged value as JSON.
    [offline] = Path("wandb").glob("offline-run-*/*.wandb")
    assert all(
        json.dumps(score).removesuffix(".0").encode() in offline.read_bytes()
        for _, score in expected
    )


def anchors_of(page):
    headings = re.findall(r"(?m)^#+ (.*)", re.sub(r"(?s)```.*?```", "", page.read_text()))
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_to_a_file_and_a_heading(page):
    text = re.sub(r"(?s)```.*?```|`[^`\n]*`", "", page.read_text())
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", text):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        assert not anchor or anchor in anchors_of(target), link


def test_the_python_reference_is_current_and_complete():
    import keyfold

    script = runpy.run_path(ROOT / "scripts/python_reference.py")
    assert script["PAGE"].read_text() == script["page"](), "run scripts/python_reference.py"
    listed = {
        name.partition(".")[0] for names in script["SECTIONS"].values() for name in names.split()
    }
    assert set(keyfold.__all__) - listed == {"array", "envs"}
