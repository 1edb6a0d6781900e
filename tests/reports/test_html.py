"""The pages, as text and in a browser."""

import re
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from click.testing import CliRunner

pytest.importorskip("jinja2")
pytest.importorskip("matplotlib")

import matplotlib
from browser import chromium

import verify
from spec.claim import Status
from verify.cli import main
from verify.findings import Peak, Samples, Section
from verify.reports.audit import Report
from verify.reports.html import audit_page, specification_page, survey_page
from verify.reports.html.plots import band, plots_of, shares_of
from verify.reports.html.scales import RAIL, InputScale, LogScale
from verify.reports.survey import Survey
from verify.suite import runner
from verify.surveying.results import Cell, Change, Comparison, Library, TradeOff

MARKUP = "</pre></title><b id='planted'>$\\frac{$ {{ 7 * 7 }} &amp;</b>"
WORKING = (2.0**-40, 2.0**40)


def naive_softplus(x):
    with np.errstate(all="ignore"):
        return np.log(1 + np.exp(x))


@pytest.fixture(scope="module")
def report():
    return verify.audit("softplus", naive_softplus, dtypes=["float32"])


def with_text(report, text):
    """The report, with this text wherever a subject or a user has a say."""
    fields = ("summary", "cause", "remedy", "traceback", "reproducer", "origin")
    finding = replace(report.findings[0], **dict.fromkeys(fields, text), arguments=(text,))
    section = replace(report.sections[0], findings=(finding,), notes=(text,))
    words = {"operation": text, "subject": text, "notes": (text,), "excluded": (text,)}
    return replace(report, sections=(section,), parameters={text: 1.0}, **words)


def survey_of(report, text="np.log(1 + np.exp(x))"):
    clean = Report("relu", text, (Section("float32", "value", "pass", 10, 0.5),))
    trade_off = TradeOff(text, ("infinity",))
    cells = (
        Cell("numpy", "softplus", "float32", text, "fail", report, trade_off=trade_off),
        Cell("numpy", "relu", "float32", text, "pass", clean),
        Cell("numpy", "relu", "bfloat16", text, "unsupported", problem=text),
        Cell("scipy", "relu", "float32", text, "error", problem=text),
    )
    libraries = (
        Library("numpy", "surveyed", text),
        Library("scipy", "surveyed", "1.0"),
        Library("jax", "broken", problem=text),
    )
    worse = Change(("numpy", "softplus", "float32", "value"), "pass", "fail")
    better = Change(("torch",), text, "surveyed")
    return Survey(
        libraries, cells, comparison=Comparison(text, (worse,), (better,), (better,), (text,))
    )


@pytest.fixture(scope="module")
def pages(report, tmp_path_factory):
    folder = tmp_path_factory.mktemp("pages")
    texts = {
        "audit": audit_page(report),
        "survey": survey_page(survey_of(report)),
        "odd-audit": audit_page(with_text(report, MARKUP)),
        "odd-survey": survey_page(survey_of(with_text(report, MARKUP), MARKUP)),
    }
    for name, text in texts.items():
        (folder / f"{name}.html").write_text(text, encoding="utf-8")
    arguments = ["run", "regression", "xor", "-j", "1", "--html", str(folder / "run.html")]
    assert CliRunner().invoke(main, arguments).exit_code == 0
    return {path.stem: path for path in folder.iterdir()}


@pytest.fixture(scope="module")
def tab(tmp_path_factory):
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if not program:
        pytest.skip("needs Chromium on the PATH")
    with chromium(program, tmp_path_factory.mktemp("profile")) as opened:
        yield opened


def each(selector, attribute):
    return f"[...document.querySelectorAll({selector!r})].map(e => e.{attribute})"


@pytest.mark.parametrize("name", ["audit", "survey", "run"])
def test_a_page_stands_alone_and_its_links_lead_somewhere(tab, pages, name):
    tab.open(pages[name])
    assert tab.requests == [pages[name].as_uri()]
    assert tab.errors == []
    ids, links = tab.value(each("[id]", "id")), tab.value(each("a", "getAttribute('href')"))
    assert len(ids) == len(set(ids))
    assert links
    assert set(links) <= {f"#{id}" for id in ids}


@pytest.mark.parametrize("name", ["audit", "survey", "run", "odd-audit", "odd-survey"])
def test_a_page_fits_a_phone(tab, pages, name):
    tab.open(pages[name], width=360)
    tab.value(each("details", "open = true"))
    assert tab.value("document.documentElement.scrollWidth") <= 360


def test_figures_follow_the_theme(tab, pages):
    def brightness(theme):
        tab.open(pages["audit"], theme=theme)
        paper = tab.value("getComputedStyle(document.body).backgroundColor")
        ink = tab.value("getComputedStyle(document.querySelector('svg text')).fill")
        return [np.mean([int(part) for part in re.findall(r"\d+", c)]) for c in (paper, ink)]

    assert np.subtract(*brightness("light")) > 150
    assert np.subtract(*brightness("dark")) < -150


def test_an_audit_shows_its_plots_and_every_finding(tab, pages, report):
    tab.open(pages["audit"])
    assert [width > 300 for width in tab.value(each("svg", "clientWidth"))] == [True, True]
    cards = tab.value(each(".finding", "textContent"))
    for card, finding in zip(cards, report.findings, strict=True):
        for text in (finding.summary, finding.cause, finding.remedy, finding.reproducer):
            assert (text or "") in card


@pytest.mark.parametrize("name", ["odd-audit", "odd-survey"])
def test_text_from_the_subject_stays_text(tab, pages, name):
    tab.open(pages[name])
    assert tab.value(each("#planted", "id")) == []
    assert tab.value("document.body.textContent").count(MARKUP) >= 12


def test_control_characters_and_surrogates_are_spelled_out(report):
    assert b"\\x00\\x1b\\udc80" in audit_page(with_text(report, "\0\x1b\udc80")).encode()


def test_each_cell_of_the_matrix_leads_to_its_findings(tab, pages, report):
    tab.open(pages["survey"])
    rows = tab.value(each(".matrix tbody tr", "innerText.split('\\t').map(s => s.trim())"))
    assert rows == [["softplus", "fail*", "", ""], ["relu", "pass", "n/a", "error"]]
    tab.value("document.querySelector('.matrix .fail').click()")
    assert len(tab.value(each(":target .finding", "id"))) == len(report.findings)


def test_the_specification_can_be_searched_and_followed(tab, pages):
    def search(words):
        tab.value(f"query.value = {words!r}; query.dispatchEvent(new Event('input'))")
        return tab.value(each("article:not([hidden])", "id"))

    tab.open(pages["run"])
    everything = search("")
    assert search("no-such-word") == []
    assert "regression.normal-equations" in search("(X'X)^-1")
    assert "P1" not in search("regression.mse-gradient expand the squared error")
    tab.value("document.querySelector('article:not([hidden]) a[href=\"#P1\"]').click()")
    assert tab.value(each("article:not([hidden])", "id")) == everything
    assert all(tab.value(each("#P1 details", "open")))
    tab.value(each("#status", "value = 'refuted'"))
    assert search("") == [id for id in everything if re.fullmatch(r"P\d+", id)]
    assert tab.errors == []


def test_formulas_are_laid_out_as_mathematics(tab, pages):
    tab.open(pages["run"])
    tab.value("unfold.click()")
    assert all(tab.value(each(".formula", "querySelector('math') !== null")))
    box = "getBoundingClientRect()"
    stacked = tab.value(each("mfrac", f"firstChild.{box}.bottom <= e.lastChild.{box}.top"))
    assert stacked
    assert all(stacked)


def test_a_false_step_is_not_shown_as_a_pass():
    outcome = runner.verify_entry("regression.mse-gradient")
    steps = (replace(outcome.steps[0], holds=False), replace(outcome.steps[1], holds=None))
    failed = replace(outcome, status=Status.FAILED, steps=steps, problems=("Step 1 is <false>",))
    page = specification_page([failed], 0, False)
    assert re.findall(r'class="badge [\w-]+">([\w-]+)', page)[:5] == [
        *("fail", "failed", "failed", "false", "undecided")
    ]
    assert "Step 1 is &lt;false&gt;" in page


def test_every_float_has_a_place_in_order():
    largest = np.finfo(float).max
    sizes = np.array([5e-324, 1e-300, 1e-13, 1e-3, 1, 1e13, 1e300, largest, np.inf])
    inputs = np.concatenate([-sizes[::-1], [0], sizes])
    scale = InputScale.covering(inputs, WORKING)
    assert (np.diff([scale.limits[0], *scale(inputs), scale.limits[1]]) > 0).all()
    assert scale.side(np.array([0, np.nan, np.inf])).tolist() == [-RAIL, 1 + RAIL, 1 + RAIL]


@pytest.mark.parametrize("ends", [(-320, 308), (-45, 38), (-7, 4.8), (0, 0.3), (20, 30), (-3, 200)])
def test_ticks_are_where_their_numbers_are(ends):
    inputs = np.outer([-1, 1], 10.0 ** np.array(ends)).ravel()
    scale = InputScale.covering(inputs, WORKING)
    ticks = scale.ticks()
    assert len(ticks) >= 5
    assert scale(np.array([float(label) for label in ticks.values()])) == pytest.approx(
        list(ticks), abs=1e-5
    )


def test_the_band_holds_each_point_s_allowance():
    across, allowed = np.random.default_rng(0).uniform(size=(2, 500))
    across = np.where(across < 0.5, across - 1, across)
    edges, least, most = band(across, allowed)
    columns = np.digitize(across, edges) - 1
    assert ((least[columns] <= allowed) & (allowed <= most[columns])).all()
    assert np.isnan(most[np.digitize(0, edges) - 1])  # no band where nothing was tried


def test_only_an_exact_result_is_drawn_as_zero_and_only_a_broken_one_as_infinite():
    error = np.array([0, 1e-300, 1e300, np.inf, np.nan])
    shares = shares_of(error, np.array([0, 1e300, 1e-300, np.inf, 1]))
    places = LogScale.covering(shares, (1e-4, 1e8))(shares)
    assert places[[0, 3, 4]].tolist() == [-RAIL, 1 + RAIL, 1 + RAIL]
    assert 0 <= places[1] < places[2] <= 1


def sampled(x, error, status="pass"):
    samples = Samples(np.array(x), np.array(error), np.full(len(x), 1e-7), np.zeros(len(x), int))
    return Section("float32", "value", status, len(x), samples=samples)


@pytest.mark.filterwarnings("error::RuntimeWarning", "error::UserWarning")
@pytest.mark.parametrize(
    ("x", "error"),
    [([0.0], [0.0]), ([-2.0], [np.inf]), ([-np.inf, np.inf], [np.nan, 0]), ([np.nan, 1], [0.0, 1])],
)
def test_odd_samples_are_drawn_or_counted(x, error):
    plots = plots_of(sampled(x, error))
    assert (plots.counts["pass"], plots.omitted) == (np.sum(~np.isnan(x)), np.sum(np.isnan(x)))


def test_a_sample_that_missed_the_fault_says_so():
    page = audit_page(Report("relu", "f", (sampled([1.0], [0.0], "fail"),)))
    assert "No point of this sample shows what was found" in page


def test_an_exhaustive_audit_says_where_the_largest_error_falls():
    peak = Peak("ulps", True, 0.25, 1.0, 1.0000003, 2.5, 0.1)
    section = Section("float32", "value", "pass", 2**32, 0.1, peaks=(peak,))
    assert "2.5 ulps at x = 0.25" in audit_page(Report("relu", "f", (section,)))


def test_a_report_with_nothing_to_plot():
    section = Section("bfloat16", "value", "unsupported", notes=("No such dtype.",))
    page = audit_page(Report("relu", "f", (section,)))
    assert "No such dtype." in page
    assert "<svg" not in page


def test_a_page_does_not_depend_on_the_time_or_the_user_s_matplotlib_settings(report, pages):
    with matplotlib.rc_context({"text.usetex": True, "svg.image_inline": False, "font.size": 30}):
        assert audit_page(report) == pages["audit"].read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("missing", "command"), [("jinja2", "run"), ("matplotlib", "audit tanh numpy:tanh")]
)
def test_without_the_extra_the_command_says_what_to_install(missing, command, tmp_path):
    script = f"import sys; sys.modules[{missing!r}] = None; from verify.cli import main; main()"
    arguments = [sys.executable, "-c", script, *command.split(), "--html", tmp_path / "page.html"]
    done = subprocess.run(arguments, capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stdout) == (2, "")
    assert 'pip install ".[html]"' in done.stderr
