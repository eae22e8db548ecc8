"""Small files laid out as each sampler lays them out."""

import struct

import numpy as np

import heldout as ho


def assert_holds(loglik, draws):
    """Every way of fetching gives the columns of `draws`, which is (chain, draw, *obs)."""
    matrix = draws.reshape(draws.shape[0] * draws.shape[1], -1)
    n_obs = matrix.shape[1]
    assert (loglik.n_chains, loglik.n_draws, loglik.n_obs) == (len(draws), *matrix.shape)
    scattered = np.random.default_rng(0).integers(n_obs, size=7)
    for columns in (slice(0, n_obs), slice(1, n_obs - 1), slice(n_obs - 1, n_obs), scattered):
        np.testing.assert_array_equal(loglik.fetch(columns), matrix[:, columns])


def refusal(source, **options):
    try:
        ho.read(source, **options)
    except ho.InputError as error:
        return str(error)
    raise AssertionError("the input was accepted")


def flattened(chain, template):
    """Names and columns of one chain, the first index fastest as in Stan, JAGS and R."""
    cells = [cell[::-1] for cell in np.ndindex(chain.shape[:0:-1])]
    names = [template.format(*(index + 1 for index in cell)) for cell in cells]
    return names, chain.reshape(len(chain), -1, order="F")


def stan_text(chain, *, warmup=0, settings=None, leading="lp__,accept_stat__,stepsize__"):
    names, rows = flattened(chain, "log_lik" + ".{}" * (chain.ndim - 1))
    if settings is None:
        settings = {
            "method": "sample (Default)",
            "num_samples": len(rows) - warmup,
            "num_warmup": warmup or 1000,
            "save_warmup": "true" if warmup else "false (Default)",
            "thin": 1,
        }
    lines = ["# stan_version_major = 2", "# model = toy"]
    lines += [f"#   {key} = {value}" for key, value in settings.items()]
    lines.append(",".join([*leading.split(","), *names]).lstrip(","))
    is_sample = settings["method"].startswith("sample")
    for number, row in enumerate(rows.tolist()):
        if is_sample and number == warmup:
            lines += ["# Adaptation terminated", "# 0.1, 0.2"]
        lines.append(",".join(["0.5"] * leading.count("__") + [repr(value) for value in row]))
    return "\n".join([*lines, "#  Elapsed Time: 1 seconds", ""])


def write_stan(folder, draws, **options):
    paths = [folder / f"fit_{number + 1}.csv" for number in range(len(draws))]
    for path, chain in zip(paths, draws, strict=True):
        path.write_text(stan_text(chain, **options))
    return paths


def write_coda(folder, draws, first_iteration=501):
    per_chain = draws.shape[1]
    paths = [folder / "CODAindex.txt"]
    for number, chain in enumerate(draws, 1):
        names, rows = flattened(chain, "log_lik[{},{}]")
        columns = [np.arange(per_chain), *rows.T]
        lines = [f"{first_iteration + s}  {x}\n" for c in columns for s, x in enumerate(c.tolist())]
        paths.append(folder / f"CODAchain{number}.txt")
        paths[-1].write_text("".join(lines))
    entries = enumerate(["mu", *names])
    paths[0].write_text(
        "".join(f"{name} {at * per_chain + 1} {(at + 1) * per_chain}\n" for at, name in entries)
    )
    return paths


def table_rows(draws):
    """As R's write.csv of a draws_df: row names first, and bookkeeping last."""
    rows = []
    for number, chain in enumerate(draws, 1):
        names, values = flattened(chain, '"log_lik[{},{}]"')
        for step, row in enumerate(values.tolist(), 1):
            rows.append([f'"{len(rows) + 1}"', "0.25", *map(repr, row), str(number), str(step)])
    return [['""', '"mu"', *names, '".chain"', '".iteration"'], *rows]


def as_text(rows, separator=",", decimal=".", end="\n"):
    header, *body = rows
    lines = [header, *([cell.replace(".", decimal) for cell in row] for row in body)]
    return "".join(separator.join(cells) + end for cells in lines)


def r_vector(values, **attributes):
    """Serialise numbers, strings or a list of serialised vectors, as R Internals describes."""

    def string(text):
        return struct.pack(">ii", 9, len(text)) + text.encode()

    kind, item = {float: (14, struct.Struct(">d").pack), str: (16, string), bytes: (19, bytes)}[
        type(values[0])
    ]
    body = struct.pack(">ii", kind + 512 * bool(attributes), len(values))
    body += b"".join(map(item, values))
    for name, value in attributes.items():
        body += struct.pack(">ii", 1026, 1) + string(name.rstrip("_")) + r_vector(value)
    return body + struct.pack(">i", 254) * bool(attributes)


def rds(vector):
    """The bytes of an .rds file that holds what `r_vector` serialised."""
    return b"X\n" + struct.pack(">iii", 2, 0x40000, 0x20300) + vector
