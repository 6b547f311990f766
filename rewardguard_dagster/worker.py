"""The Celery app of a worker that takes whole runs: `celery -A rewardguard_dagster.worker worker`.

It reads the broker from the run launcher in `$DAGSTER_HOME`, so that the two cannot disagree.
"""

import dagster as dg
from dagster_celery.tasks import create_execute_job_task

with dg.DagsterInstance.get() as _instance:
    app = _instance.run_launcher.celery  # type: ignore[attr-defined]
create_execute_job_task(app)
app.conf.worker_disable_prefetch = True  # a run that a dead worker had only reserved would wait for an hour
app.conf.worker_max_tasks_per_child = 1  # each run loads the definitions, whose hours move on, afresh
