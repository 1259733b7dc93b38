"""Reading a table by a codebook, drafting one, and refusing a faulty one."""

import re
import tomllib

import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from tiny import toy_data, toy_fit
from toy_tables import draw, save, write_codebook, write_spreadsheet

import cbmlib
from cbmlib import InputError
from cbmlib.workbench.cli import main
from cbmlib.workbench.tables.reader import inspect_table, read_table

TABLE = """\
File,Result,Who,fold,halo,size,signs,grade,box___1,form_complete,patient
0.png,B,p1,0,1,big,cyst|duct,1.5,1,2,x
1.png,benign,p1,0,2,Large,none,2.49,0,2,x
2.png,malignant,p2,1,9,small,"[""duct""]",3,0,0,x
3.png,malignant,p3,1,,NA,cyst|?,,0,0,x
"""
CODEBOOK = """\
not_labelled = ["NA", "?"]

[columns]
File = { role = "image" }
Result = { role = "label", values = ["malignant", "benign"], synonyms = { B = "benign" } }
Who = { role = "patient" }
fold = { role = "split", synonyms = { 0 = "train", 1 = "train" } }
size = { role = "concept", values = ["small", "medium", "large"], synonyms = { big = "large" } }
halo = { role = "concept", synonyms = { 1 = "no", 2 = "yes" }, not_labelled = [9] }
signs = { role = "concept", separator = "|", values = ["duct", "cyst"], none_of_them = "none" }
grade = { role = "concept", values = [1, 2, 3], round = true }
box___1 = { role = "concept", labelled_if = { form_complete = [1, 2] } }
form_complete = { role = "ignored" }
patient = { role = "ignored" }
"""


@pytest.fixture
def folder(tmp_path):
    draw(tmp_path, *(f"{i}.png" for i in range(4)))
    return tmp_path


def inspect(folder, table=TABLE, codebook=CODEBOOK, **options):
    return inspect_table(save(folder, table), codebook=save(folder, codebook, "c.toml"), **options)


def facts(data):
    arrays = data.labels.tolist(), data.concepts.tolist()
    return data.ids, data.schema, data.classes, data.patients, data.splits, arrays


def command(capsys, *words):
    with pytest.raises(SystemExit) as stop:
        main(["inspect", *map(str, words)])
    return stop.value.code, "".join(capsys.readouterr())


def test_everything_is_read_as_declared(folder):
    notes = inspect(folder)
    data = notes.dataset
    assert notes.warnings == []
    assert (data.classes, data.labels.tolist()) == (("malignant", "benign"), [1, 1, 0, 0])
    assert (data.patients, data.splits) == (["p1", "p1", "p2", "p3"], ["train"] * 4)
    assert data.schema.concepts[0].values == ("small", "medium", "large")
    assert dict(zip(data.schema.names, data.concepts.T.tolist(), strict=True)) == {
        "size": [2, 2, 0, -1],
        "halo": [0, 1, -1, -1],
        "signs: duct": [1, 0, 1, -1],
        "signs: cyst": [1, 0, 0, 1],
        "grade": [1, 1, 2, -1],
        "box___1": [1, 0, -1, -1],
    }


def test_a_codebook_as_windows_saves_it(folder):
    saved = CODEBOOK.replace("\n", "\r\n").encode("utf-8-sig")
    assert facts(inspect(folder, codebook=saved).dataset) == facts(inspect(folder).dataset)


def test_letter_case_of_a_role_and_the_form_of_a_mean_make_no_difference(folder):
    notes = inspect(
        folder, TABLE.replace("1.5", "1.50E+00"), CODEBOOK.replace("concept", "Concept")
    )
    assert facts(notes.dataset) == facts(inspect(folder).dataset)


def test_a_column_named_patient_is_not_guessed(folder):
    codebook = CODEBOOK.replace('Who = { role = "patient" }', 'Who = { role = "ignored" }')
    assert inspect(folder, codebook=codebook).dataset.patients is None
    assert inspect(folder, codebook=codebook, patient="who").patients == 3


def test_a_declared_value_wins_over_a_general_mark(folder):
    data = inspect(folder, codebook=CODEBOOK.replace('"medium"', '"NA"')).dataset
    assert data.concepts[:, 0].tolist() == [2, 2, 0, 1]


def test_spare_images_and_the_code_page_can_be_settled(folder):
    draw(folder, "0_mask.png")
    table = TABLE.replace("p1", "é").encode("cp1252")
    assert "--encoding" in inspect(folder, table).describe_problems()
    assert len(inspect(folder, TABLE).warnings) == 1
    settled = 'encoding = "cp1252"\nignored_images = ["*_mask.png"]\n' + CODEBOOK
    assert inspect(folder, table, settled).warnings == []


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("small", "tiny", r"Row 4, column 'size': 'tiny' is not among.*\[columns.size\]"),
        ("NA", "-", "Row 5, column 'size': '-'"),
        (",9,", ",3,", r"Row 4, column 'halo': '3'.*\[columns.halo\]"),
        ("cyst|duct", "cyst|scar", "Row 2, column 'signs'"),
        ("2.49", "3.5", "Row 3, column 'grade'"),
        (",B,", ",M,", r"Row 2, column 'Result': 'M' is not among the classes.*columns.Result"),
        ("patient\n", "site\n", "Column 'site' is not in the codebook"),
        ("halo", "rim", r"no column 'halo'.*\[columns.halo\]"),
        ("form_complete", "done", r"no column 'form_complete'.*\[columns.box___1\]"),
        ("patient\n", "Halo\n", "2 columns are named 'halo'"),
    ],
)
def test_what_is_not_declared_is_a_problem(folder, old, new, message):
    notes = inspect(folder, TABLE.replace(old, new))
    assert notes.dataset is None and re.search(message, notes.describe_problems())


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"image"', "“image”", "not valid TOML.*line 4.*straight quotation"),
        ('not_labelled = ["NA"', 'not_labeled = ["NA"', "Did you mean 'not_labelled'"),
        ('"image"', '"imag"', r"\[columns.File\]: Unknown role 'imag'. Did you mean 'image'"),
        ('{ role = "image" }', '"image"', r"\[columns.File\]: It needs a `role`"),
        ('"image"', '"ignored"', 'No column of the codebook has role = "image"'),
        ('"patient" }', '"image" }', r"\[columns.File\], \[columns.Who\] have role"),
        ('"patient" }', '"patient", round = true }', r"\[columns.Who\]: Unknown key.*'round'"),
        ("values = [1, 2, 3]", "value = [1]", r"\[columns.grade\].*Did you mean 'values'"),
        ("[1, 2, 3]", '"1, 2, 3"', "`values` needs two or more"),
        ("[1, 2, 3]", '["a", "A"]', "`values` repeats 'a'"),
        ("[1, 2, 3]", "[[1], 2]", "`values` holds .1., which is no word"),
        ("[1, 2, 3]", '["", 2]', "`values` holds a blank"),
        ("[1, 2, 3]", str(list(range(101))), "past the limit of 100"),
        ("round = true", 'round = "no"', "`round` must be true or false"),
        ('big = "large"', 'big = "huge"', "`synonyms` turns 'big' into 'huge'"),
        ('big = "large"', 'small = "large"', "'small' has two meanings"),
        ('big = "large"', '"" = "large"', "A blank always means not labelled"),
        ('{ big = "large" }', '["big"]', "`synonyms` must be a table"),
        ('separator = "|"', 'separator = ""', "`separator` needs a sign"),
        ('separator = "|", ', "", "`none_of_them` needs a `separator`"),
        ("\npatient =", "\nHALO =", "are named 'halo'"),
    ],
)
def test_a_faulty_codebook_is_refused_with_its_key(folder, old, new, message):
    (problem,) = inspect(folder, codebook=CODEBOOK.replace(old, new)).problems
    assert re.search(message, problem) and "codebook" in problem


def test_an_unreadable_codebook_is_named(folder):
    assert "Save it as UTF-8" in inspect(folder, codebook=CODEBOOK.encode("utf-16")).problems[0]
    with pytest.raises(InputError, match="gone.toml: No such file"):
        read_table(save(folder, TABLE), codebook=folder / "gone.toml")


def test_arguments_may_narrow_a_codebook_but_not_contradict_it(folder):
    data = inspect(folder, image="file", concepts=["Grade", "halo"]).dataset
    assert data.schema.names == ["grade", "halo"]
    assert "Drop --label" in inspect(folder, label="size").problems[0]
    assert "no concept column 'Who'" in inspect(folder, concepts=["Who"]).problems[0]


def test_a_sheet_is_read_by_the_codebook(folder):
    sheet = "image,label,size,signs,halo,box___1\n3.png,malignant,big,cyst,2,no\n0.png,B,large,,,\n"
    notes = inspect(folder, more_labels=save(folder, sheet, "more.csv"))
    assert notes.dataset.concepts[3].tolist() == [2, 1, 0, 1, -1, 0] and notes.warnings == []
    for cells, message in [("size\n3,huge", "'huge' is not among"), ("grade\n0,3", "contradicts")]:
        (problem,) = inspect(folder, more_labels=save(folder, f"image,{cells}", "m.csv")).problems
        assert problem.startswith("In m.csv: Row 2") and message in problem


@pytest.mark.parametrize("name", ["next.xlsx", "next.csv"])
def test_a_value_that_no_row_has_is_set_offered_and_scored(tmp_path, name):
    rows = [["File", "Result", "Who", "fold", "size", "halo", "signs", "grade", "box___1"]]
    rows[0].append("form_complete")
    for i, pixels in enumerate(toy_data(30).images):
        Image.fromarray(pixels).save(tmp_path / f"{i}.png")
        labels = [["small", 1, "cyst", 1.2, 1, 2], ["big", 2, "duct", 3, 0, 2]][i % 2]
        labels = labels if i < 12 else ["NA", 9, "", "", 0, 0]
        rows.append([i, ["B", "malignant"][i % 2], i, 0, *labels])
    before = inspect(tmp_path, rows).dataset
    model = toy_fit(before, method="cbm", frozen=True)
    prediction = model.predict(tmp_path / "0.png", corrections={"size": "medium"})
    assert prediction["size=medium"].item() == 1

    sheet = cbmlib.suggest(model, before, 3)
    assert list(sheet["size"].cat.categories) == ["small", "medium", "large"]
    sheet[before.schema.names] = [["medium", "yes", "no", "yes", "2", "no"]] * 3
    write_spreadsheet(sheet, tmp_path / name)
    notes = inspect(tmp_path, rows, more_labels=tmp_path / name)
    expected = before.concepts.copy()
    filled = [before.ids.index(image) for image in sheet["image"]]
    expected[filled] = [1, 1, 0, 1, 1, 0]
    assert notes.dataset.concepts.tolist() == expected.tolist() and notes.warnings == []
    assert notes.dataset.schema == model.schema


DOUBTFUL = [
    ["image", "label", "Case", "signs", "edge", "mean", "side", "box___1", "form_complete", ""],
    *(
        [i, "ab"[i // 2 % 2], 100 + i // 2, *cells, int(i < 2), 2 * (i < 4), "note"]
        for i, cells in enumerate(
            [
                ["cyst", "ill defined", "1.5", "1"],
                ["duct", "ill-defined", "2", "2"],
                ["cyst|duct", "sharp", "2.75", "1"],
                ["none", "_", "", "1"],
            ]
            * 3
        )
    ),
]


def test_an_unedited_draft_asks_what_the_table_did(folder):
    draw(folder, *(f"{i}.png" for i in range(12)))
    guessed = inspect_table(save(folder, DOUBTFUL))
    write_codebook(guessed, folder / "draft.toml")
    draft = (folder / "draft.toml").read_text(encoding="utf-8")
    assert guessed.problems and inspect(folder, DOUBTFUL, draft).problems == guessed.problems
    data = inspect(folder, DOUBTFUL, re.sub(r"(?ms)^check = \[.*?\]$", "", draft)).dataset
    assert data.schema.names[:2] == ["signs: cyst", "signs: duct"]


AWKWARD = ['"', "'", "\\", "\n", "#", "=", "[", "]", ".", " ", "|", "é", "\x7f", "a", "B", "1", "-"]
TEXT = st.lists(st.sampled_from(AWKWARD), max_size=5).map("".join)


@given(name=TEXT, cells=st.lists(TEXT, min_size=3, max_size=3))
def test_any_text_survives_the_draft(tmp_path_factory, name, cells):
    folder = tmp_path_factory.mktemp("draft")
    draw(folder, *(f"{i}.png" for i in range(6)))
    rows = [["image", "label", name], *([i, "xy"[i % 2], cells[i % 3]] for i in range(6))]
    guessed = inspect_table(save(folder, rows))
    write_codebook(guessed, folder / "draft.toml")
    notes = inspect_table(folder / "cases.csv", codebook=folder / "draft.toml")
    assert not any("In the codebook" in problem for problem in notes.problems)
    if guessed.dataset is not None:
        assert facts(notes.dataset) == facts(guessed.dataset)


def test_the_command_drafts_once_and_replaces_nothing(folder, capsys, monkeypatch):
    monkeypatch.setenv("HOME", str(folder))
    monkeypatch.setenv("USERPROFILE", str(folder))
    table = save(folder, "image,label,halo\n0,a,yes\n1,a,no\n2,b,maybe\n3,b,\n")
    code, text = command(capsys, table, "--write-codebook", "~/c.toml")
    assert code == 1 and "'maybe' stands in a column" in text and "Wrote" in text
    edited = (folder / "c.toml").read_text(encoding="utf-8") + 'not_labelled = ["maybe"]\n'
    save(folder, edited, "c.toml")
    assert command(capsys, table, "--codebook", "~/c.toml")[0] == 0

    assert "add --overwrite" in command(capsys, table, "--write-codebook", "~/c.toml")[1]
    assert (folder / "c.toml").read_text(encoding="utf-8") == edited
    assert ".toml" in command(capsys, table, "--write-codebook", table, "--overwrite")[1]
    assert table.read_text().startswith("image,label")
    command(capsys, table, "--write-codebook", "~/c.toml", "--overwrite")
    assert (folder / "c.toml").read_text(encoding="utf-8") != edited


def test_a_table_with_no_known_column_still_gets_a_draft(folder, capsys):
    command(
        capsys, save(folder, TABLE.replace("patient", "x")), "--write-codebook", folder / "c.toml"
    )
    draft = (folder / "c.toml").read_text(encoding="utf-8")
    assert "No image column was found" in draft
    assert tomllib.loads(draft)["columns"]["File"] == {"role": "ignored"}
    text = command(capsys, folder / "gone.csv", "--write-codebook", folder / "d.toml")[1]
    assert "No codebook was written" in text and not (folder / "d.toml").exists()
