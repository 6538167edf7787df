import collections
from unittest import mock

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from steersman import UsageError
from steersman.cli.listing import list_all
from steersman.study.recipes import prepare
from steersman.study.shipped import all_studies
from steersman.study.study_file import read_study

BASE = 'agents = "naf"\ntasks = "awake"\n'


def names(plan):
    return [(case.task_name, case.agent_name) for case in plan.cases]


def test_a_grid_crosses_tasks_agents_and_options(plan_of):
    plan = plan_of("""
        seeds = 2
        first_seed = 7
        agents = ["naf", "sac"]
        tasks = ["awake"]
        vary = { gamma = [0.5, 0.9], env.noise = [0, 0.1] }
    """)
    assert sorted(names(plan)) == [
        (f"awake, noise={noise}", f"{agent}, gamma={gamma}")
        for noise in (0.0, 0.1)
        for agent in ("naf", "sac")
        for gamma in (0.5, 0.9)
    ]
    assert [run.seed for run in plan.runs()] == [7] * 8 + [8] * 8
    assert {case.steps for case in plan.cases} == {600}


def test_a_grid_overrides_what_stands_above_it(plan_of):
    plan = plan_of(f"""{BASE}
        set = {{ gamma = 0.5, tau = 0.1 }}
        [[grid]]
        steps = 9
        vary.gamma = [0.7]
    """)
    assert [(case.steps, case.options) for case in plan.cases] == [(9, {"tau": 0.1, "gamma": 0.7})]


def test_a_case_keeps_its_folder_however_it_is_written(plan_of):
    ways = [
        "set = { gamma = 1, env.noise = 0 }",
        'label = "x"\nsteps = 600\npreset = "steering"\nset = { "env.noise" = 0.0, gamma = 1.0 }',
        "[vary]\ngamma = [1, 1.0]\n[vary.env]\nnoise = [0]",
    ]
    keys = [case.key for way in ways for case in plan_of(BASE + way).cases]
    assert keys == ["awake-naf-c6d7a4b20537"] * 3  # stored studies depend on it


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=10)
@given(st.lists(st.floats(0, 1).map(abs), min_size=1, max_size=4, unique=True))
def test_different_values_are_different_cases(plan_of, gammas):
    plan = plan_of(f"{BASE}vary.gamma = {gammas}")
    assert [case.options["gamma"] for case in plan.cases] == gammas


def halve_tau(algorithm):
    return algorithm.replace(tau=algorithm.tau / 2)


def test_a_wrapper_acts_once_and_the_settings_under_it_are_recorded(plan_of):
    wrappers = 'agent_wrappers = "steersman:halve_tau"\ntask_wrappers = "steersman.study.bugs:UnscaledActions"'
    with mock.patch("steersman.halve_tau", halve_tau, create=True):
        (case,) = plan_of(f"{BASE}set = {{ tau = 0.1, env.noise = 0.05 }}\n{wrappers}").cases
        config = prepare(case, 0).config()
    assert (case.options["tau"], config["tau"], config["env"]["noise"]) == (0.1, 0.05, 0.05)


def test_a_case_under_two_names_is_not_dropped_silently(plan_of):
    with pytest.warns(UserWarning, match="naf, b on awake is the same as naf, a on awake"):
        assert len(plan_of(BASE + '[[grid]]\nlabel = "a"\n[[grid]]\nlabel = "b"').cases) == 1


def test_a_listed_study_is_a_study_file(plan_of, capsys):
    list_all("pendulum")
    assert plan_of(capsys.readouterr().out).cases == read_study("pendulum").cases


def test_a_file_saved_on_windows_is_the_same_study(plan_of, tmp_path):
    clean = plan_of(BASE)
    (tmp_path / "study.toml").write_bytes(BASE.replace("\n", "\r\n").encode("utf-8-sig"))
    assert read_study(str(tmp_path / "study.toml")) == clean


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (BASE + "seed = 3", "Unknown key 'seed'. Did you mean 'seeds'"),
        (BASE + "seeds = 0", "seeds cannot be 0"),
        (BASE + "gamma = 0.9", "Options go under set or vary"),
        (BASE + "set.gama = 0.9", "'gama'. Did you mean 'gamma'"),
        (BASE + "set.env.nois = 0.1", "'nois'. Did you mean 'noise'"),
        (BASE + "vary.gamma = [0.9, 1.5]", "gamma cannot be 1.5"),
        (BASE + "vary.gamma = 0.9", "vary.gamma must be a list"),
        (BASE + "vary.gamma = []", "vary.gamma must be a list"),
        (BASE + "vary.gamma = [0.9]\nset.gamma = 0.5", "gamma is under both"),
        (BASE + "vary.priority_alpha = [0.4]", "priority_alpha has no effect on naf"),
        (BASE + "[set]\ngamma = 0.9\nsteps = 5", "steps is not an option"),
        (BASE + "[[grid]]\nseeds = 3", "seeds is a key of the whole study"),
        (BASE + "[grid]\nsteps = 3", "double brackets"),
        (BASE + "[[grid]]\nsteps = 3\n[[grid]]\nsteps = 4", "Give each a label"),
        (BASE + 'preset = "steerin"', "Did you mean 'steering'"),
        (BASE + "steps = 7\nset.num_envs = 2", "multiple of num_envs=2"),
        (BASE + 'factors = ["gamma", "tau"]', "factors must be two options"),
        (BASE + 'task_wrappers = "no_such_module:Wrapper"', "Cannot import the wrapper no_such_module:Wrapper"),
        (BASE + 'task_wrappers = "math:sqrt"', "math:sqrt"),
        (BASE + 'agent_wrappers = "builtins:id"', "must return an Algorithm"),
        (BASE + 'agent_wrappers = "math:pi"', "must return an Algorithm"),
        (BASE + "vary.noise = [0.1]", "Write it as env.noise"),
        (BASE + "seeds = 1_000_000", "more than a study holds"),
        (BASE + "set = { anneal_learning_rate = true, anneal_steps = 100 }", "500 of 600 steps would change nothing"),
        ('agents = "naf"', "tasks is missing"),
        ('agents = "nav"\ntasks = "awake"', "Did you mean 'naf'"),
        ('agents = "naf"\ntasks = "awoke"', "Did you mean 'awake'"),
        ('agents = "dqn"\ntasks = "awake"', "dqn needs discrete actions"),
        ('agents = "dqn"\ntasks = "CartPole-v0"', "steps is missing"),
        ("agents = naf", "not valid TOML"),
    ],
)
@pytest.mark.filterwarnings("ignore:.*out of date")
def test_a_mistake_is_refused_by_name(plan_of, text, message):
    with pytest.raises(UsageError, match=message):
        plan_of(text)


def test_the_factorial_study_is_the_published_one(linac4_data):
    plan = read_study("factorial")
    assert len(plan.runs()) == 2200
    tasks = collections.Counter((case.task, case.steps) for case in plan.cases)
    assert tasks == {
        **{(task, 600): 8 for task in ("awake", "awake-noisy", "awake-nonlinear")},
        **{(task, 1500): 8 for task in ("linac4", "linac4-noisy")},
        ("Pendulum-v1", 20_000): 4,
    }


@pytest.mark.parametrize("name", sorted(all_studies().keys() - {"atari-100k", "minatar"}))  # which need extras
def test_each_shipped_study_is_sound(name, linac4_data):
    assert len(read_study(name, seeds=1).runs()) >= 4


def test_a_run_of_a_study_has_the_task_and_the_devices_of_an_agent_with_its_seed(tmp_path):
    (path := tmp_path / "study.toml").write_text('agents = "naf"\ntasks = ["fel-drifting", "awake"]\n')
    drifting, awake = read_study(str(path)).cases
    assert [prepare(drifting, seed).config()["env"]["run_seed"] for seed in (3, 4)] == [3, 4]
    assert prepare(awake, 0).recipe.devices.knobs[0] == "MCAWA.430029"
