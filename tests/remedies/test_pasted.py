"""Each remedy's code is pasted, as it is printed, into a small job of its framework."""

import numpy as np
import pytest

from mlprobe.analyzers import platforms
from mlprobe.analyzers.platforms.parsed_arguments import as_flags
from mlprobe.analyzers.platforms.trial import pieces_of
from mlprobe.analyzers.vocabulary import Effect
from tests.remedies.cases import CASES
from tests.remedies.running import run


def test_every_form_that_has_code_has_a_case():
    tried = [case.form for case in CASES]
    forms = [(name, form) for name, form in platforms.all_remedies() if form.code]
    assert [(name, form.id) for name, form in forms if form not in tried] == []


def test_a_trial_knows_where_each_piece_of_its_remedys_code_goes():
    cases = [case for case in CASES if case.form.trial]
    assert cases
    assert [str(case) for case in cases if not pieces_of(case.printed[1], case.form.trial)] == []


def test_each_of_the_trainers_arguments_can_be_written_as_a_flag():
    codes = [code for case in CASES if "of TrainingArguments" in (code := case.printed[1])]
    assert codes
    assert [code for code in codes if "\n--" not in as_flags(code)] == []


@pytest.mark.parametrize("case", CASES, ids=str)
def test_the_job_still_learns_and_the_change_takes_hold(case):
    script = case.script
    before, after = (run(source, script.ranks, script.on_spark) for source in case.sources())
    for old, new in zip(before, after, strict=True):
        first_loss, last_loss = new.losses
        assert last_loss < first_loss / 2
        assert case.took_hold(old, new), (vars(old), vars(new))
        if case.form.effect is Effect.NONE:
            np.testing.assert_array_equal(new.weights, old.weights)
        elif case.form.effect is Effect.ROUNDING:
            # bfloat16 keeps eight bits, and its errors add up over the steps.
            assert np.linalg.norm(new.weights - old.weights) < 0.02 * np.linalg.norm(old.weights)
