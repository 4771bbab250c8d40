"""The line under the cell that trains, beside what people do with a cell's output."""

import json

import pytest
from playwright.sync_api import expect

from tests.browser.steps import HEALTHY, LAST_X, STARVED, moves, streams, until_released, verdict_in
from tests.support.kernel import IMPORTS, LOAD

SETUP = f"""{IMPORTS}
import ipywidgets
from IPython.display import HTML, clear_output, display
from tqdm import tqdm"""
PLOTTING = "starved(0.4); clear_output(wait=True); display(HTML('<i>my plot</i>'))"


@pytest.mark.long
def test_the_users_output_is_whole_and_the_verdict_is_there(lab, page):
    bar = "train(tqdm(DataLoader(Rows(240, 0.008), batch_size=4)), Net(0.008));"
    dots = "for _ in range(6):\n    print('.', end='', flush=True)\n    starved(0.4)"
    shown_then_cleared = "for _ in range(4):\n    starved(0.4); display(HTML('<i>last</i>')); clear_output(wait=True)"
    in_widget = "box = ipywidgets.Output()\ndisplay(box)\nwith box:\n    print('inside')\n    starved(2)"
    plotting, release = until_released(lab, PLOTTING)
    again, release_again = until_released(lab, PLOTTING, "second gate")
    # The dashboard shows the run before at first, so this cell may be released before it has earned a verdict.
    cells = [bar, dots, shown_then_cleared, in_widget, plotting, "%%nbmonitor\nstarved()\n" + again, "fed(2);"]
    notebook = lab.open(page, [LOAD, SETUP, *cells])
    notebook.run(0, 1, 2, 3, 4, 5)
    for index in (2, 3, 5):
        expect(verdict_in(notebook.cell(index), STARVED)).to_have_count(1)
    expect(notebook.cell(4).get_by_text("last", exact=True)).to_be_visible()
    expect(verdict_in(notebook.cell(4), STARVED)).to_have_count(1)
    expect(notebook.cell(5).locator(".jupyter-widgets").first).to_have_text("inside")

    for index, end in ((6, release), (7, release_again)):
        notebook.start(index)
        cell = notebook.cell(index)
        expect(cell.get_by_text("my plot", exact=True)).to_be_visible()
        expect(verdict_in(cell, STARVED)).to_be_visible()
        end()
        notebook.finish()
        expect(verdict_in(cell, STARVED)).to_have_count(1)
        expect(cell.get_by_text("my plot", exact=True)).to_have_count(1)
    notebook.run(8)
    expect(verdict_in(notebook.cell(7), HEALTHY)).to_be_visible()

    saved = notebook.save()
    (one_bar,) = streams(saved.cells[2])
    assert one_bar.count("%|") == one_bar.count("100%|") == 1
    assert streams(saved.cells[3]) == ["......"]
    assert len(json.dumps(saved)) < 150_000


def test_the_line_unfolds_holds_still_and_returns_after_all_outputs_are_cleared(lab, page):
    training, release = until_released(lab)
    notebook = lab.open(page, [LOAD, IMPORTS, training])
    notebook.run(0, 1)
    notebook.start(2)
    cell = notebook.cell(2)
    expect(verdict_in(cell, STARVED)).to_be_visible()
    page.evaluate("window.jupyterapp.commands.execute('notebook:clear-all-cell-outputs')")
    expect(notebook.cell(0).locator(".nbm")).to_have_count(0)
    verdict_in(cell, STARVED).click()
    expect(cell.locator(".nbm-finding").first).to_be_visible()
    moves(page)

    fold = cell.locator("summary", has_text="other way")
    fold.click()
    page.evaluate("""() => {
        const fold = window.fold = document.activeElement;
        window.seen = new Set();
        (function look() {
            seen.add(fold.isConnected && fold.parentElement.open && document.activeElement === fold);
            requestAnimationFrame(look);
        })();
    }""")
    page.wait_for_function(f"{LAST_X} > {page.evaluate(LAST_X)} + 3")
    assert page.evaluate("[fold.tagName, ...seen]") == ["SUMMARY", True]
    assert notebook.is_busy()

    page.evaluate("window.jupyterapp.commands.execute('notebook:clear-all-cell-outputs')")
    page.wait_for_timeout(1000)
    release()
    notebook.finish()
    expect(verdict_in(cell, STARVED)).to_have_count(1)


def test_plotly_loads_though_its_cell_was_far_off_the_screen(lab, page):
    page.set_viewport_size({"width": 1000, "height": 700})
    waiting = "fed(1); import time; time.sleep(5)"
    notebook = lab.open(page, [IMPORTS, *["# filler" + "\n" * 12] * 60, LOAD, waiting])
    page.evaluate(f"""async () => {{
        const panel = {notebook.PANEL};
        for (const index of [0, 61, 62]) {{
            const cell = panel.content.widgets[index];
            await cell.constructor.execute(cell, panel.sessionContext);
        }}
    }}""")
    assert len(json.dumps(notebook.save())) < 200_000  # so the library has been withdrawn
    page.evaluate(f"{notebook.PANEL}.content.scrollToItem(61, 'start')")
    expect(page.locator(".nbm-plot .scatterlayer path.js-line").first).to_be_attached()
