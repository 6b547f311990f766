from rewardguard_core.cli import run

run()
