"""What to do about a slow line, judged by the library function that it was seen in. Unknown ones get no advice."""

from __future__ import annotations

import re
from dataclasses import replace

from nbmonitor.diagnosis.lines import DRAWS
from nbmonitor.diagnosis.results import Finding
from nbmonitor.recording.records import MAKE_FROM_SIZES, SUM, Loader, Run, SourceLine, Stage

Table = tuple[tuple[str, str], ...]

FROM_LISTS = (
    r"torch\.(tensor|as_tensor|\w*Tensor)$",
    "If you give it a Python list, it copies one number at a time. For a list of arrays, use "
    "`torch.from_numpy(np.stack(...))` instead. If it converts the same data each time, do that once, in advance.",
)
SUMS_A_TENSOR = (
    SUM + "$",
    "If you give it a tensor, Python's `sum` adds one element at a time. Write `(...).sum(0)` instead of `sum(...)`.",
)
IN_INNER_LOOP = (
    "If the Python loop around this line goes over the examples of a batch, replace it with operations on the whole "
    "batch."
)
LOADS_A_MODEL = (
    r".*\.(from_pretrained|create_model|load_model|SentenceTransformer\.__init__)$|transformers\.pipeline$",
    "If it loads the same thing each time, load that once, before the loop.",
)
LOADS_A_FILE = (r"(torch|numpy|joblib|json|_?pickle)\.load$|pandas\.read_", LOADS_A_MODEL[1])
MAKES_A_LAYER = (
    r"torch\.\w+\.reset_parameters$",
    "It makes a layer with new random weights each time. If you do not mean to, make it once, before the loop. A layer "
    "that should learn belongs in your model's `__init__`.",
)
MAKES_A_TENSOR = rf"torch\.({'|'.join(MAKE_FROM_SIZES)}|normal|triu|tril)$"
TOKENIZES = r"transformers\.\w*Tokeniz"
# Their functions cost little but the call, which a whole batch would share. Another library's may really be at work.
TAKES_WHOLE_BATCHES = ("torch.", "numpy.", "math.", "einops.")
SEARCHES_A_FRAME = "It searches the whole table each time. Split it once with `groupby`, and keep the parts in a dict."
STOPS_WORKERS = "Keras waits here for your `PyDataset`'s workers to stop after each epoch, so longer epochs cost less."
TAKES_A_COLUMN = (
    'If it takes a column of the data set each time, take that once, as in `values = dataset["name"][:]`, and index '
    "those values."
)
# The first pattern that matches the function's name gives the advice. Each must hold whatever the arguments were.
IN_LOADING: Table = (
    LOADS_A_FILE,
    (
        r"pandas\.(_LocationIndexer|_\w*Indexer|Series\.__getitem__)",
        "pandas is slow one row at a time. Convert the columns once with `.to_numpy()`, and index those arrays.",
    ),
    (r"pandas\.DataFrame\.query$", SEARCHES_A_FRAME),
    (
        r"pandas\.DataFrame\.(values|to_numpy)$",
        "If it converts the same table each time, call `.to_numpy()` once, in advance, and index that array.",
    ),
    (
        r"glob\.i?glob$|os\.(listdir|scandir|walk)$|pathlib\.\w+\.(r?glob|iterdir)$",
        "It lists a folder each time. List it once, in advance, and keep the names.",
    ),
    (
        r"zipfile\.ZipFile\.__init__|tarfile\.TarFile\.(open|getmember)$",
        "If it opens the same archive each time, unpack that once, in advance, and read its files.",
    ),
    (r"datasets\.", 'Do the work once with `dataset.map(..., batched=True)`, and then use `with_format("torch")`.'),
    (TOKENIZES, "If it tokenises one text at a time, give it a whole batch in each call."),
    (
        r"jax\.(as)?array$",
        "If you give it a Python list, it copies one number at a time. Give it a NumPy array instead.",
    ),
    (r"copy\.deepcopy", "Copy only the parts that you change."),
    FROM_LISTS,
)
# These do the same work earlier, so they gain only where each example is loaded more than once.
IN_REPEATED_LOADING: Table = (
    (r"pandas\.read_", "It parses a table each time. Parse each table once, in advance, and keep its values."),
    (
        r"PIL\.(ImageFile\.)?load$|cv2\.im(read|decode)$|torchvision\.(read|decode)_|imageio\.|skimage\.imread",
        "It decodes an image each time. Decode each image once, in advance, and keep the result.",
    ),
    (TOKENIZES, "Tokenise the texts once, in advance, or a whole batch in each call."),
    (r"json\.loads?$|_?pickle\.loads?$", "Parse the data once, in advance, and keep the values that you use."),
    (
        r"(numpy|torch)\.(load|loadtxt|genfromtxt)$|numpy\.NpzFile",
        "It reads a file each time. If the data fits in memory, read each file once, in advance.",
    ),
)
SAVES = r"torch\.save$|\w+\.\w*\.?(save_pretrained|save_checkpoint)"
WRITES_A_FILE = SAVES + r"|pandas\.\w+\.to_csv|(json|_?pickle|joblib)\.dump$|numpy\.save\w*$"
# With no training, what a loop saves or draws may be the very thing that it runs for.
IN_INFERENCE: Table = (
    (WRITES_A_FILE, "If you can, keep the results of many steps, and save them together."),
    (DRAWS, "If you do not need every picture, draw fewer."),
)
TRAINERS_OWN: Table = (
    (SAVES, "The trainer saves here. Save less often, with `save_steps` or in its checkpoint callback."),
    (r"keras\.ModelCheckpoint", "Keras saves the model here. Save less often, with `save_freq`."),
    (
        r"transformers\.Trainer",
        "This is the trainer's own work: raise `logging_steps` and `save_steps`, or the batch size.",
    ),
    (
        r"(pytorch_)?lightning\.",
        "This is the trainer's own work: raise `log_every_n_steps` or the batch size, and drop unused callbacks.",
    ),
    (
        r"keras\.\w+DataAdapter\.get_tf_dataset",
        "Keras sets up its data anew at each call of `fit`, `evaluate` or `predict`. Give each call more data, or use "
        "`train_on_batch`, `test_on_batch` or `predict_on_batch` in its place.",
    ),
    (r"(fastai|keras)\.", "This is the trainer's own work: raise the batch size, and drop unused callbacks."),
)
# Only calls that exist to keep records, which no step needs, may be made less often.
IN_LOOP: Table = (
    LOADS_A_MODEL,
    LOADS_A_FILE,
    MAKES_A_LAYER,
    (WRITES_A_FILE, "Save less often."),
    (r"gc\.collect", "Collect less often. Tensors are freed without it, unless they refer to each other."),
    (r"torch\.empty_cache", "Empty the cache less often: it makes PyTorch ask the driver for the same memory again."),
    (r"sklearn\.\w*(_score|_error|_loss|_report|_matrix)$", "Keep the outputs, and compute metrics less often."),
    (
        r"(torch|numpy|pandas)\.(cat|concat|concatenate|append|[vh]stack)$",
        "If it adds to the same result at each step, it copies all of that each time. Keep the parts in a list, and "
        "join them once after the loop.",
    ),
    (
        r"pandas\._LocationIndexer\.__setitem__",
        "If it writes one row or value at a time, keep those in a list instead, and put them in the table after "
        "the loop.",
    ),
    (
        r"torch\.Tensor\.__iter__",
        "If it adds a tensor to a list row by row, `append` the whole tensor instead, and use `torch.cat` after "
        "the loop.",
    ),
    (DRAWS, "Draw less often."),
    (r"tqdm\.", "Update the progress bar less often."),
    (r"(logging|wandb|mlflow|tensorboard\w*|ipykernel)\.|torch\.SummaryWriter", "Log or print less often."),
    (r"torch\.Tensor\.__repr__", "If it turns a tensor into text only to show it, do that less often."),
    FROM_LISTS,
)
GENERATOR_WORKERS = 4  # a judgement: as many as Kaggle has cores
FOR_GENERATORS = {
    "PyDataset": f"Set `data.workers = {GENERATOR_WORKERS}` on your `PyDataset`, `Sequence` or flow of images before "
    "you give it to Keras. Workers are threads, so they help with decoding or reading, and not with plain Python code.",
    "generator": f"Write the generator as a `keras.utils.PyDataset` with `workers={GENERATOR_WORKERS}`.",
}
OWN_GENERATOR = (
    "If they come from a DataLoader, raise its `num_workers`. Otherwise, build the pipeline from `map` with "
    "`num_parallel_calls`."
)


def for_line(site: SourceLine, run: Run) -> str:
    function = site.call or site.callee or ""
    is_loading = site.feeds_model or site.kind in ("sampler", "item", "collate")
    if is_loading and function.startswith("pandas.") and re.search(r"\[[^\]]*(==|\.isin\()", site.source):
        return SEARCHES_A_FRAME
    if function.startswith("datasets.") and re.search(r"""\w\[["'][^\]]*\]\[""", site.source):
        return TAKES_A_COLUMN
    if function.startswith("keras.EpochIterator"):  # it ends a pass, whatever the size of its batches
        return STOPS_WORKERS * any(loader.workers for loader in run.loaders.values())
    if site.in_step:  # the step may need it, so it is never skipped
        table: Table = (LOADS_A_MODEL, LOADS_A_FILE, MAKES_A_LAYER, FROM_LISTS)
    elif is_loading:
        table = (LOADS_A_MODEL, *IN_REPEATED_LOADING * (not run.loads_data_once), *IN_LOADING)
    else:
        may_train = run.total.updates or run.is_opaque
        table = TRAINERS_OWN * (site.location is None) + IN_INFERENCE * (not may_train) + IN_LOOP
    if site.in_inner_loop and function.startswith("torch.Tensor.__iter__"):  # so it is the head of that loop
        return IN_INNER_LOOP
    matching = (advice for pattern, advice in (*table, SUMS_A_TENSOR) if re.match(pattern, function))
    could_batch = site.in_inner_loop and (not function or function.startswith(TAKES_WHOLE_BATCHES))
    return next(matching, IN_INNER_LOOP * could_batch)


def for_cache_in_workers(loader: Loader, site: SourceLine, run: Run) -> str:
    if not (loader.num_workers and loader.own_cache and site.kind == "item") or run.loads_data_once:
        return ""
    return (
        f"If `{loader.own_cache}` should spare this line, fill it before the training, by reading each example once "
        "without the loader. Each worker fills only its own copy"
        f"{'' if loader.persistent_workers else ', and loses that after each pass'}."
    )


def beside_gpu(site: SourceLine, run: Run) -> str:
    """For a line of the loop that makes a tensor on the CPU."""
    if not run.gpu_indices or site.kind != "host" or site.call or not re.match(MAKES_A_TENSOR, site.callee or ""):
        return ""
    advice = f'If it makes a tensor only to move it to the GPU, make it there, with `device="{run.gpu_devices[0]}"`.'
    return advice + " You will then get different random numbers." * bool(re.search("rand|normal", site.callee or ""))


def for_stage(stage: Stage, loader: Loader, run: Run) -> str:
    if stage.call == "from_generator":
        return f"Python makes these batches on one thread. {FOR_GENERATORS.get(loader.made_from or '', OWN_GENERATOR)}"
    cache = "put `.cache()` after it, unless it is random."
    if stage.in_python:
        rewrite = "Python code runs on one thread at a time. Write it with TensorFlow's own operations"
        return f"{rewrite}." if run.loads_data_once else f"{rewrite}, or {cache}"
    return "" if run.loads_data_once else f"Do this work once: {cache}"


def with_kept_graphs(growth: Finding, run: Run) -> Finding:
    if (line := run.kept_graphs) is None:
        return growth
    return replace(
        growth,
        evidence=f"{growth.evidence} This line keeps the graph of every step: `{line.source}`",
        fix="Keep only the value there: put `.detach()` after the tensor, or `.item()` if it is one number.",
        location=line.location,
        cause="kept graphs",
    )
