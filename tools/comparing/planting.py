"""What the two frameworks' planted bugs share."""

from unittest import mock

import combinations

RANDOM_MODELS = range(200)


def around(owner, name, change):
    """Replaces a function by `change`, which gets that function first."""
    function = getattr(owner, name)
    return mock.patch.object(owner, name, lambda *args, **named: change(function, *args, **named))


def rows(strategy, precisions, bugs):
    """Returns five correct steps, and one step with each bug."""
    both = combinations.combine(bug="none", steps=5) + combinations.combine(bug=bugs, steps=1)
    return combinations.times(combinations.combine(strategy=strategy, precision=precisions), both)
