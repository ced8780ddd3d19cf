"""Advice that once broke or changed training without a word."""

import re

import pytest

from mlprobe.analyzers import platforms
from mlprobe.analyzers.platforms.remedy import Job, Owner
from mlprobe.analyzers.vocabulary import Effect

FORMS = [form for _, form in platforms.all_remedies()]
LOADS = frozenset({"torch.utils.data.dataloader.__next__"})


def test_each_form_that_changes_learning_says_how():
    assert [f.id for f in FORMS if f.effect is Effect.CHANGES and not f.learning] == []


@pytest.mark.parametrize(
    ("remedy", "caution"),
    [
        ("prepare_once", "random|augment|mask"),
        ("persistent_loaders", "between epochs"),
        ("accumulate", "learning rate"),
        ("sparse_optimizer", "."),
    ],
)
def test_every_form_of_these_is_labelled_as_changing_what_is_learnt(remedy, caution):
    forms = [form for form in FORMS if form.id == remedy]
    assert {form.effect for form in forms} == {Effect.CHANGES}
    assert [form.does for form in forms if not re.search(caution, form.learning)] == []


@pytest.mark.parametrize(("iterable", "is_advised"), [(False, True), (True, False)])
def test_loaders_are_added_only_to_a_data_set_that_is_read_by_index(iterable, is_advised):
    job = Job(LOADS, owners=(Owner("DataLoader", {"iterable": iterable}),))
    assert bool(platforms.remedy_for("more_loaders", job)) == is_advised


@pytest.mark.parametrize(
    "unsafe", ["skewJoin`", "MEMORY_ONLY_SER", "localCheckpoint", "fp16_compr"]
)
def test_no_form_names_a_setting_that_is_unknown_or_unsafe(unsafe):
    assert [form.id for form in FORMS if unsafe in form.does + form.code] == []
