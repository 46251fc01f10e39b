"""What goes to a cluster, and how, on stand-ins for Snakemake's parts. test_slurm.py has the real ones."""

from types import SimpleNamespace

import pytest
from snakemake.resources import Resources

from lamina.launch import cluster
from lamina.launch.flow import Flow
from lamina.launch.folder import Launch, job_log, sharers
from lamina.launch.rules import Rules
from lamina.launch.slurm import States
from lamina.steps.runner import run_step


@pytest.fixture
def flow_of(lab, monkeypatch):
    monkeypatch.chdir(lab.folder)
    return lambda changes: Flow(Launch.create(lab.freeze(lab.write(changes))), is_own=False)


@pytest.mark.parametrize(
    ("defaults", "for_training"),
    [(["slurm_partition=cpu", "gpu_partition=gpu"], []), (["slurm_partition=cpu"], ["slurm_partition=gpu"])],
)
def test_each_job_goes_to_the_partition_for_what_it_asks(flow_of, defaults, for_training):
    overrides = [{"where": {"seed": 1}, "cache": {"gpus": 1}, "analyse": {"memory": "1GB"}}]
    flow = flow_of({"grid": {"seed": [0, 1]}, "resources": {"overrides": overrides}})
    site = SimpleNamespace(
        _parsed_default_resources=Resources.parse([*defaults, "gpu_model=a100"], allow_expressions=True),
        _parsed_overwrite_resources={"train": Resources.parse(for_training, allow_expressions=True)},
    )
    module = SimpleNamespace(is_main_snakefile=lambda: False, avail_rulename=str)
    session = SimpleNamespace(flow=lambda: flow)
    rules = Rules(
        SimpleNamespace(lamina=session, modifier=module, add_rule=None, local_exec=False, resource_settings=site)
    )
    context = {"input": [], "attempt": 1, "threads": 1, "rulename": "", "async_run": None}

    def of(kind, name, **given):
        steps = (step for step in flow.launch.frozen.plan.steps.values() if step.kind == kind)
        return [rules.resources(kind)[name](step, **given) for step in steps]

    assert of("cache", "slurm_partition", **context) == ["cpu", "gpu"]
    assert of("cache", "gpu_model", **context) == [None, "a100"]
    assert of("analyse", "slurm_partition", **context) == ["cpu", "cpu"]
    assert (of("analyse", "local_cores"), of("cache", "local_cores")) == ([1, 0], [0, 0])


class Job:
    def __init__(self, key, memory):
        self.key, self.attempt, self.resources = key, 1, {"runtime": 60, "mem_mb": memory}
        self.rule = SimpleNamespace(name=key.partition("/")[0])


def test_small_steps_share_a_job_and_a_failure_spares_the_others(flow_of, monkeypatch):
    monkeypatch.setattr(cluster, "GATHERING_SECONDS", 3600)
    flow = flow_of({})
    frozen, submitted, finished, failed = flow.launch.frozen, [], [], []
    scheduler = SimpleNamespace(finish_callback=finished.append, error_callback=failed.append)
    executor = SimpleNamespace(
        run_jobs=submitted.extend,
        report_job_success=lambda info: finished.append(info.job),
        report_job_error=lambda info, **_: failed.append(info.job),
        wait=True,
        workflow=SimpleNamespace(
            scheduler=scheduler, remote_execution_settings=SimpleNamespace(immediate_submit=False)
        ),
    )
    dispatcher = cluster.Dispatcher(executor, lambda job: (flow, job.key), is_smoke_test=False)
    first, second, larger, training = map(Job, frozen.todo[:4], [1, 1, 2, 1])
    executor.run_jobs([first, training])
    executor.run_jobs([second, larger])
    assert submitted == [training]
    dispatcher._submit_waiting()
    assert submitted == [training, first, larger]
    assert (listed := flow.launch.folder / sharers(first.key)).read_text() == second.key

    run_step(frozen, second.key)
    executor.report_job_error(SimpleNamespace(job=first, external_jobid="1"))
    assert (finished, failed, first.attempt, listed.exists()) == ([second], [first], 0, False)
    executor.run_jobs([first])
    assert submitted[-1] is first
    executor.report_job_error(SimpleNamespace(job=first, external_jobid=None), "invalid partition\n sbatch call: long")
    assert (flow.launch.folder / job_log(first.key)).read_text() == "invalid partition\n"


@pytest.mark.parametrize(
    ("queue", "expected"),
    [([], "CANCELLED"), (["7|BeginTime"], "PREEMPTED"), (None, "PREEMPTED")],
    ids=["cancelled", "requeued", "no answer"],
)
def test_a_preempted_job_has_ended_only_if_it_has_left_the_queue(monkeypatch, queue, expected):
    monkeypatch.setattr("snakemake_executor_plugin_slurm.query_job_status", None)
    monkeypatch.setattr(States, "_slurm", lambda *_: queue)
    states = States(None, is_impatient=False)
    found = states.settled({"7": "PREEMPTED", "8": "CANCELLED by 1000", "9": "RUNNING"})
    assert found == {"7": expected, "8": "CANCELLED", "9": "RUNNING"}
    assert states.preempted == ({"7"} if expected == "CANCELLED" else set())


@pytest.mark.parametrize(
    ("polls", "expected"),
    [
        ({0: "PartitionConfig", 10: "PartitionConfig", 60: "PartitionTimeLimit"}, "PartitionTimeLimit"),
        ({0: "PartitionConfig", 60: "PartitionConfig", 90: "PartitionConfig"}, "PartitionConfig"),
        ({0: "Priority", 600: "QOSMaxWallDurationPerJobLimit"}, "QOSMaxWallDurationPerJobLimit"),
    ],
)
def test_a_smoke_test_gives_up_on_a_job_once_slurm_has_had_time_to_name_the_limit(monkeypatch, polls, expected):
    monkeypatch.setattr("snakemake_executor_plugin_slurm.query_job_status", None)
    states = States(None, is_impatient=True)
    for seconds, reason in polls.items():
        assert not states.refused
        monkeypatch.setattr("lamina.launch.slurm.time", SimpleNamespace(monotonic=lambda now=seconds: now))
        monkeypatch.setattr(States, "_slurm", lambda *_, line=f"7|{reason}": [line])
        states.settled({"7": "PENDING"})
    assert states.refused == {"7": expected}
