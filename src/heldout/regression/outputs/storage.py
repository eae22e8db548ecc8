"""A fit as a file. It holds no code: the model is learnt again from its formula and its table.

The file is a zip archive of a JSON header, the table in Arrow's format, and NumPy arrays.
"""

import io
import json
import zipfile
from collections.abc import Mapping
from numbers import Real
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from heldout import __version__
from heldout.core.modes.newton import Ellipsoid, Mode
from heldout.core.samplers.chains import Chains
from heldout.core.types import Array, Floats
from heldout.regression.outputs.stored_table import table_bytes, table_from_bytes
from heldout.regression.regression import Regression
from heldout.regression.samplers.settings import Settings
from heldout.regression.specification import Specification
from heldout.results.finding import Finding
from heldout.sources.formats import FIT_HEADER
from heldout.sources.opening import open_bytes
from heldout.sources.tables.rows import Rows
from heldout.support.errors import InputError, concerning
from heldout.support.files import PathLike, write_atomically

FORMAT_VERSION = 1
_TABLE = "table.arrow"
_CHECKED_DRAWS = 5
# Any of these may come from parts that do not fit together.
_DAMAGE = (zipfile.BadZipFile, pa.ArrowException, OSError, EOFError, RuntimeError)
_MISFITS = (ArithmeticError, AttributeError, LookupError, TypeError, ValueError)


class Sampled(NamedTuple):
    """These are all that a `Fit` is made from."""

    regression: Regression
    settings: Settings
    chains: Chains


def write_fit(path: PathLike, fit: Sampled) -> None:
    regression, settings, chains = fit
    specification, rows = regression.specification, regression.rows
    sigma, prior_sd = specification.sigma, regression.prior_sd
    header = {
        "format_version": FORMAT_VERSION,
        "heldout_version": __version__,
        "formula": specification.text,
        "dotted": specification.dotted,
        "family": regression.family.name,
        "link": regression.family.link,
        "sigma": float(sigma) if isinstance(sigma, Real) else sigma,
        "prior_sd": prior_sd and float(prior_sd),
        "priors": {name: _stored_prior(name, one) for name, one in regression.priors.items()},
        "shrinkage": bool(regression.shrinkage),
        "table": {name: rows.table.attrs.get(name) for name in ("origin", "indexed")},
        "repeats": rows.repeats,
        "findings": [(one.code, one.message) for one in regression.row_findings],
        "settings": {"method": settings.method, "seed": settings.seed} | settings.length._asdict(),
        "sampler": chains.sampler,
        "acceptance": float(chains.acceptance),
        "evaluations": int(chains.evaluations),
        "divergences": int(chains.divergences),
        "missed_share": float(chains.missed_share),
        "modes": [(float(mode.log_density), bool(mode.found)) for mode in chains.modes],
        "log_densities": _log_densities(regression, chains.points).tolist(),
    }
    arrays: dict[str, Array] = {
        "points": chains.points,
        "rows": rows.used,
        "mode_centres": np.array([mode.shape.centre for mode in chains.modes]),
        "mode_roots": np.array([mode.shape.root for mode in chains.modes]),
        "log_q": np.empty(0) if chains.log_q is None else chains.log_q,
    }
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr(zipfile.ZipInfo(FIT_HEADER), json.dumps(header, indent=1))
        archive.writestr(zipfile.ZipInfo(_TABLE), table_bytes(rows.table))
        for name, values in arrays.items():
            with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
                np.save(member, values, allow_pickle=False)
    write_atomically(path, buffer.getvalue())


def read_fit(path: Path) -> Sampled:
    with open_bytes(path) as file, concerning(str(path)):
        try:
            with zipfile.ZipFile(file) as archive:
                return _restored(archive)
        except InputError:
            raise
        except (*_DAMAGE, *_MISFITS) as error:
            raise InputError(f"This saved fit is damaged ({error}). Save it again.") from error


def _restored(archive: zipfile.ZipFile) -> Sampled:
    # Nothing that is read can then be larger than the file.
    if any(member.compress_type != zipfile.ZIP_STORED for member in archive.infolist()):
        raise ValueError("its parts have been compressed")
    header = json.loads(archive.read(FIT_HEADER))
    if (version := header["format_version"]) > FORMAT_VERSION:
        raise InputError(
            f"This fit is in format {version}, and this heldout reads up to {FORMAT_VERSION}. "
            "Upgrade heldout."
        )

    def array(name: str) -> Array:
        return np.load(io.BytesIO(archive.read(f"{name}.npy")), allow_pickle=False)

    table = table_from_bytes(archive.read(_TABLE))
    table.attrs = dict(header["table"])
    rows = Rows(table, array("rows"), header["repeats"])
    model = (header[name] for name in ("dotted", "family", "link", "sigma"))
    specification = Specification.of(header["formula"], rows, *model)
    findings = tuple(Finding(str(code), str(message)) for code, message in header["findings"])
    regression = Regression.learn(specification, rows, findings, shrinkage=header["shrinkage"])
    settings = Settings.of(**header["settings"])
    priors = {name: _prior(*stored) for name, stored in header["priors"].items()}
    regression = regression.with_priors(header["prior_sd"], priors).for_method(settings.method)

    shapes = map(Ellipsoid, array("mode_centres"), array("mode_roots"))
    chains = Chains(
        array("points"),
        str(header["sampler"]),
        float(header["acceptance"]),
        int(header["evaluations"]),
        log_q if (log_q := array("log_q")).size else None,
        tuple(Mode(shape, *rest) for shape, rest in zip(shapes, header["modes"], strict=True)),
        int(header["divergences"]),
        float(header["missed_share"]),
    )
    if not _are_draws_of(regression, chains.points, header["log_densities"]):
        raise InputError(
            f"The draws of this fit, saved by heldout {header['heldout_version']}, do not belong "
            "to the model that its formula and table give now. Fit it again."
        )
    return Sampled(regression, settings, chains)


def _are_draws_of(regression: Regression, points: Floats, log_densities: list[float]) -> bool:
    """Say whether the model that is learnt on loading is the one that was sampled."""
    if points.shape[2:] != (regression.posterior.parameters.dim,):
        return False
    return np.allclose(_log_densities(regression, points), log_densities, rtol=1e-9, atol=1e-2)


def _log_densities(regression: Regression, points: Floats) -> Floats:
    return regression.posterior.log_density(points[0, :_CHECKED_DRAWS])


def _stored_prior(name: str, frozen: Any) -> tuple[str, list[float], dict[str, float]]:
    from scipy import stats

    law: Any = getattr(frozen, "dist", None)
    if type(law) is not type(vars(stats).get(getattr(law, "name", ""), stats)):
        raise InputError(
            f"The prior of {name!r} cannot be saved without its code. Use one of SciPy's named "
            "distributions, such as scipy.stats.t(3, 0, 1)."
        )
    return law.name, list(map(float, frozen.args)), {k: float(v) for k, v in frozen.kwds.items()}


def _prior(name: str, arguments: list[float], options: Mapping[str, float]) -> Any:
    from scipy import stats

    if not isinstance(law := vars(stats)[name], stats.rv_continuous):
        raise TypeError(f"{name} is no distribution")
    return law(*map(float, arguments), **{key: float(value) for key, value in options.items()})
