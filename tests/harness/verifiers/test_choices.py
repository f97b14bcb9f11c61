"""Reading which choice a reply picks."""

import pytest

from studyseal.harness.verifiers.choices import picked

CITIES = ("London", "Paris", "New York", "Rome")
TEN = tuple(f"city {n}" for n in range(10))


def misread(cases, choices):
    return {reply: found for reply, letter in cases.items() if (found := picked(reply, choices)) != letter}


def test_each_usual_way_to_name_a_choice_is_read():
    replies = [
        *("B", " B\n", "b", "(B)", "(b)", "[B]", "B.", "B)", "B:", "**B**", "*B*", "`B`", '"B"', "Option B", "### B"),
        *("**B.** Paris", "B. Paris", "B) Paris.", "B - Paris", "B (Paris)", "B Paris", "Paris (B)", "B, Paris"),
        *("Paris", "paris.", "**Paris**", "Paris, because London is in England.", "Paris is the capital of France."),
        *("The answer is B", "The answer is: B.", "the answer is (b)", "Answer: B", "**Answer:** B", "ANSWER: $B$"),
        *("The correct answer is **B. Paris**.", "The correct option is B", "The answer is Paris.", "Answer:\n\nB"),
        *(r"\boxed{B}", r"So $\boxed{\text{(B)}}$", "<answer>B</answer>", '{"answer": "B"}', "#### B", "I'd pick B."),
        *("B is correct.", "I think option B is the best.", "B because it is on the Seine.", "It's B.", "B, not A."),
        *("The capital of France is Paris.", "The capital of France is B. Paris.", "The answer is B, not C."),
        "A capital is a seat of government. The answer is B.",
        "A. London is in England.\nB. Paris is in France.\nC. New York is not.\n\nThe answer is B.",
        "A. London: no\nB. Paris: yes\nC. New York: no\n\nB",
        "London is in England, and Rome in Italy.\n\n**B. Paris**",
        "The answer is A. Wait, that is England's. The answer is B.",
        "The answer is B. A common wrong answer is A.",
        "The answer is B. If the answer is A, I am surprised.",
        "The answer is B. This answer is based on geography.",
        "B. Paris\n\nIt has been the capital since 987.",
        *(
            "B. A city on the Seine.",
            "B.Paris",
            "Answer - B",
            "Answer B",
            "Sure! B",
            "Of these, B.",
            "答案\uff1aB\u3002",
        ),
        *("It can't be A. It must be B.", "It is not A so the answer is B", "I would say B."),
        "B. Paris\n\nThe others:\nA. London is in England.\nD. Rome is in Italy.",
        "The answer is B. It is not in Italy. The capital of Italy is Rome.",
        "#### A. London\nIn England.\n#### B. Paris\nIn France.\n\nTherefore, the correct choice is B.",
        " B\nQuestion: And of Italy?\nAnswer: D",
        " B\nAnd of Italy?\nA. Oslo\nB. Bern\nC. Bonn\nD. Rome\nAnswer: D",
        *("[[B]]", "I believe it's (B), Paris.", "B. Paris. Rome is in Italy.", "Your answer: A\nCorrect answer: B"),
        *("If we look at a map, the answer is B.", "**A. London**\nNo.\n**B. Paris**\nYes.\nThe answer is B."),
    ]
    assert misread(dict.fromkeys(replies, "B"), CITIES) == {}


def test_a_reply_that_names_no_choice_or_several_picks_none():
    replies = [
        *("", "E", "I don't know.", "A capital is a city.", "A good question!", "The answer is a city.", "AB", "A B"),
        *("A or B", "A, B", "A and C", "A/B", "(A) or (B)", "A\nB", "A\n\nB", "Paris or Rome", "Paris, Rome", "B?"),
        *(
            "The answer is A or B.",
            "The answer is either A or B",
            "Answer: B. Paris or D. Rome",
            "The answer is B and C",
        ),
        *("A. Paris", "The answer is C (Paris)", "Not B", "The answer is not B.", "It is not Paris.", "Is it Paris?"),
        *("A. London\nB. Paris\nC. New York\nD. Rome", "Answer:\nA. London\nB. Paris", "A. London B. Paris"),
        *("A is wrong.", "A. London is not the capital.", "A is correct. B is correct.", "B.C. is long ago."),
        *("The answer is B. Wait, it is C.", "B. Actually, Rome.", "Paris Hilton", "I don't think the answer is B."),
        *(
            "C and Java are languages.",
            "B(x) = 1",
            "The answer is B. But it is C.",
            "#### A. London\n#### D. Rome\nHm.",
        ),
        *("London: in England\nParis: in France\nThat settles it.", "A. London is English. B. Paris is French."),
        *("A or B is correct.", "Neither A nor B is correct", r"\boxed{A} or \boxed{B}", "One of A, B."),
        *("The answer is B. No, the answer is not B.", "The answer is B. On reflection, the answer is E."),
        *("The answer is B. For Italy, the answer would be D.", "B. Paris\n\nIf you meant Italy, the answer is D."),
        *("Option A is London, in England. That leaves Paris.", "A: The capital of France is Paris."),
        *("The capital of France is Paris. The capital of Italy is Rome.", "The first to rule out is A."),
        "Option A is correct, but so are the others.",
    ]
    assert misread(dict.fromkeys(replies), CITIES) == {}


@pytest.mark.parametrize(
    ("choices", "cases"),
    [
        (CITIES, {"A": "A", "a": "A", "The answer is A.": "A", "The answer is A because it is.": "A", "A London": "A"}),
        (TEN, {"I": "I", "I think so.": None, "I think the answer is (J).": "J", "The answer is I.": "I"}),
        (
            ("3", "1", "12", "1.5"),
            {"1": "B", "12": "C", "1.5": "D", "2": None, "1.25": None, "A. 3": "A", "A. 1": None},
        ),
        (("B", "A", "AB", "O"), {"A": None, "(A)": "A", "A. B": "A", "Option B": "B", "AB": "C", "O": "D"}),
        (("T cells", "A virus", "B cells", "B. subtilis"), {"B cells": "C", "A virus": "B", "B. subtilis": "D"}),
        (
            ("I only", "II only", "I and II", "Both A and B"),
            {"I and II": "C", "Both A and B": "D", "D. Both A and B": "D"},
        ),
        (("2", "3", "1"), {"1. First we add the numbers": None, "1.": "C"}),
        (("Vitamin C", "Vitamin A", "Iron"), {"Vitamin A is correct.": "B", "A is correct.": "A"}),
        (("same", "same", "CO", "Co"), {"same": None, "B. same": "B", "Co": "D", "co": None}),
        (("True, True", "True, False", "Not wrong"), {"True, False": "B", "C. Not wrong": "C", "True": None}),
    ],
)
def test_letters_are_told_from_words_and_from_choices_that_look_like_them(choices, cases):
    assert misread(cases, choices) == {}
