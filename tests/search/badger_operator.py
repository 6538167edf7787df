"""Starts `python -m steersman.badger -g`, and works its window in place of an operator. Prints the run's data."""

import json
import multiprocessing
import os
import runpy
import sys
import time
import traceback

from PyQt5.QtWidgets import QApplication

TEMPLATE = {
    "name": "pulse",
    "description": "",
    "environment": {"name": "linac", "params": {"gain": 1.0, "dialog_at": 0}},
    "generator": {"name": "bayes", "max_travel": 0.05, "seed": 1},
    "vocs": {
        "variables": {"A:BCTRL": [-1, 1], "B:BCTRL": [-1, 1]},
        "objectives": {"pulse": "MAXIMIZE"},
        "constraints": {"loss": ["LESS_THAN", 5]},
        "observables": [],
    },
    "relative_to_current": False,
    "vrange_limit_options": {},
    "initial_point_actions": [{"type": "add_curr"}],
    "critical_constraint_names": [],
}


def wait_until(done):
    while not done():
        QApplication.processEvents()
        time.sleep(0.02)


def operate():
    window = next(each for each in QApplication.topLevelWidgets() if hasattr(each, "home_page"))
    home, processes = window.home_page, window.process_manager
    wait_until(lambda: processes.processes_queue)
    processes.blockSignals(True)  # or it would start a process for the next run
    home.routine_editor.set_options_from_template(TEMPLATE)
    home.run_monitor.termination_condition = {"tc_idx": 0, "max_eval": 25}
    results = processes.processes_queue[0]["evaluate_queue"][1]
    home.start_run(use_termination_condition=True)
    assert results.poll(120)  # or the window would read its own message to a process that is still starting
    wait_until(lambda: not home.run_monitor.running)
    print(json.dumps(home.run_monitor.routine.data.to_dict("list")), flush=True)


def give_up(*error):
    """In place of Badger's dialogs, which would wait for a click."""
    traceback.print_exception(*error)
    for child in multiprocessing.active_children():
        child.kill()
    os._exit(1)


def event_loop(*_):
    sys.excepthook = give_up
    sys.modules["badger.errors"].BadgerError.show_message_box = lambda error: give_up(error)
    operate()
    return 0


multiprocessing.set_start_method("spawn")  # as on macOS and Windows; a forked process would inherit the registry
sys.argv[1:], QApplication.exec = ["-g"], event_loop
runpy.run_module("steersman.badger", run_name="__main__", alter_sys=True)
