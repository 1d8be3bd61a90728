"""`derm gpu-study`, rehearsed on a CPU with tiny steps."""

import shlex

import psutil
import pytest

from derm_utils.cli.app import build_parser, main
from derm_utils.core.cells import load_settings
from derm_utils.core.errors import DermError
from derm_utils.runner.execution import list_chapters
from derm_utils.runner.gpu_study import Step, load_plan, run_study
from tests.helpers import ROOT

SLEEPING_TEST = """
import os, pathlib, time
def test_sleep():
    pathlib.Path(__file__ + ".pid").write_text(str(os.getpid()))
    start = time.time()
    time.sleep({seconds})
    pathlib.Path(__file__ + ".times").write_text(f"{{start}} {{time.time()}}")
"""


def make_sleeping_step(book, name, seconds, **options):
    (book / f"{name}.py").write_text(SLEEPING_TEST.format(seconds=seconds))
    return Step(name=name, command=f"pytest --disable-plugin-autoload {name}.py", **options)


def test_plan_records_gpu_profile_of_every_chapter():
    steps = load_plan(ROOT / "book" / "gpu_study.toml")
    commands = [
        build_parser().parse_args(shlex.split(step.command)[1:]) for step in steps if "--record" in step.command
    ]
    assert {command.chapters[0] for command in commands} == set(list_chapters()) - {"template", "template_network"}
    for command in commands:
        settings = load_settings(command.chapters[0], {"profile": command.profile, **dict(command.parameters)})
        assert settings.profile == "gpu"


def test_load_plan_names_invalid_step(tmp_path):
    (tmp_path / "plan.toml").write_text('[[step]]\nname = "a"\ncommand = "echo a"')
    with pytest.raises(DermError, match=r"(?s)plan.toml is not a valid study plan.*0.command"):
        load_plan(tmp_path / "plan.toml")


@pytest.mark.slow
def test_study_continues_after_failure_and_skips_finished_steps(book, capsys):
    steps = {"broken": "derm run absent", "tiny": "derm run tiny", "undownloaded": "derm run tiny"}
    plan = "".join(f'[[step]]\nname = "{name}"\ncommand = "{command}"\n' for name, command in steps.items())
    (book / "plan.toml").write_text(plan + 'datasets = ["undownloaded"]')
    for expected in ("done", "done earlier"):
        assert main(["gpu-study", "--plan", "plan.toml"]) == 1
        lines = [line for line in capsys.readouterr().out.splitlines() if line.split()[0] in steps]
        actual = {line.split()[0]: line[25:38].strip() for line in lines}
        assert actual == {"broken": "failed", "tiny": expected, "undownloaded": "missing data"}
    assert len(list((book / "runs").glob("tiny-*"))) == 1


@pytest.mark.slow
def test_study_stops_running_steps_at_time_limit(book, monkeypatch):
    monkeypatch.setattr("derm_utils.runner.gpu_study.SHUTDOWN_SECONDS", 0)
    steps = [make_sleeping_step(book, name, seconds=600) for name in ("first", "second")]
    assert [result.status for result in run_study(steps, book / "study", timeout_seconds=5)] == ["out of time"] * 2
    assert not psutil.pid_exists(int((book / "first.py.pid").read_text()))
    assert not (book / "second.py.pid").exists() and not list((book / "study").glob("*.done"))


@pytest.mark.slow
def test_exclusive_step_overlaps_no_other(book):
    steps = [make_sleeping_step(book, name, seconds=1, exclusive=name == "b") for name in "abc"]
    assert [result.status for result in run_study(steps, book / "study", 60, job_count=3)] == ["done"] * 3
    times = [float(time) for name in "abc" for time in (book / f"{name}.py.times").read_text().split()]
    assert times == sorted(times)
