"""An independent implementation of rewardhack-bench: can a model predict how a reward will be gamed?"""

MASTER_SEED = 20260315
