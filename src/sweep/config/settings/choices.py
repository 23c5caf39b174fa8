"""Registers the kinds of score and the pruners, each by the class that makes it."""

SCORES = {
    "best": "sweep.study.scores:Best",
    "last": "sweep.study.scores:Last",
    "mean": "sweep.study.scores:Mean",
    "returned": "sweep.study.scores:FromReturn",
}
PRUNERS = {
    "asha": "sweep.policy.asha:Asha",
    "adaptive": "sweep.policy.adaptive:Adaptive",
    "none": "sweep.policy.base:Wrapper",
}
