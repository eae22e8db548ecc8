"""The programs that compute a term for each cell, to score it, inspect it or refit without it."""

from collections.abc import Callable

from heldout.models.adapters.stan.analysis.cells import Cells
from heldout.models.adapters.stan.analysis.outcomes import root, subscripts
from heldout.models.adapters.stan.analysis.pieces import Density, Piece, adds_to_target, product
from heldout.models.adapters.stan.analysis.refusals import one_for_many
from heldout.models.adapters.stan.analysis.shares import Share
from heldout.models.adapters.stan.language.program import SIZES
from heldout.models.adapters.stan.language.syntax import (
    EVERYTHING,
    Expr,
    Statement,
    binary,
    braced,
    call,
    index,
    joined,
    literal,
    name,
)
from heldout.models.adapters.stan.rewriting.blocks import (
    each_element,
    model_lines,
    prior_lines,
    refitting_program,
)
from heldout.models.adapters.stan.rewriting.elements import (
    AT,
    BINOMIAL,
    COUNT,
    Elements,
    helpers_for,
)

FACTS = (
    "reached",  # 1 if any share reaches the cell
    "densities",  # how many densities it is given
    "weight",
    "transformed",  # 1 if a function of it stands to the left of the density
    "left",  # the value of that function
    "arguments",  # the sum of the density's other arguments
    "binomial",  # 1 if it has trials
    "trials",
    "jacobian",  # the part of its term that is a Jacobian
    "gap",  # summed over cells, what the statements add less what the terms received
)
"""The inspecting program records these for each cell, after its term."""

OneElement = Callable[[Expr], Expr]
"""Such a function takes an expression of a piece, and gives one cell's part of it."""

_CELL = name("heldout_cell")


class Rewriter:
    """This writes the programs for one choice of outcomes."""

    def __init__(self, cells: Cells) -> None:
        self.cells, self.program = cells, cells.program
        self._weights = {share.piece.factors for share in cells.shares if share.role == "density"}

    def terms(self, *, inspecting: bool = False) -> str:
        """Return the program that generates the terms, and if inspecting, the FACTS."""

        def changed(statement: Statement) -> list[str] | None:
            if not _changes_target(statement):
                return None
            return self._recording(statement, inspecting=inspecting)

        body = model_lines(self.program.blocks["model"].statements, changed)
        # stanli would unroll the loops, in quadratic time, unless they are reached by chance.
        header = "if (uniform_rng(0, 1) < 2)" if inspecting else ""
        generated = self._accumulators(inspecting=inspecting) + braced(header, body)
        replaced: dict[str, list[str]] = {"model": []}
        if inspecting:
            # The proof changes the data, and must not be stopped by their declared bounds.
            replaced["data"] = model_lines(self.program.blocks["data"].statements, lambda _: None)
        return self.program.rewritten(
            self._declared(body) | {"generated quantities": generated}, replaced
        )

    def refitting(self) -> str:
        """Return the program that samples given some of the cells."""

        def changed(statement: Statement) -> list[str] | None:
            rest = prior_lines(self.cells.outcomes, self.cells.pieces, statement)
            return None if rest is None else rest + self._recording(statement, inspecting=False)

        body = model_lines(self.program.blocks["model"].statements, changed)
        model = self._accumulators(inspecting=False) + body
        return refitting_program(self.program, self._declared(body), model, self._kept_joint())

    def _declared(self, body: list[str]) -> dict[str, list[str]]:
        """Return the functions that the lines call, and the numbers of each outcome's cells."""
        numbering = ["int heldout_n = 0;"]
        for outcome, depth in self.cells.depths.items():
            sizes = self.program.type_of(outcome).sizes[:depth]
            cells = name(f"heldout_of_{outcome}")
            numbering.append(f"array[{joined(sizes)}] int {cells};" if sizes else f"int {cells};")
            numbering += each_element(sizes, cells, "heldout_n += 1;", "{} = heldout_n;")
        return {"functions": helpers_for(body), "transformed data": numbering}

    def _accumulators(self, *, inspecting: bool) -> list[str]:
        vectors = [
            "terms",
            *(FACTS if inspecting else ()),
            *(["residual"] if self.cells.joint else []),
        ]
        lines = [f"vector[heldout_n] heldout_{one} = rep_vector(0, heldout_n);" for one in vectors]
        if self.cells.joint:
            lines.append("vector[1] heldout_df = rep_vector(0, 1);")
            lines.append(
                "matrix[heldout_n, heldout_n] heldout_scale = rep_matrix(0, heldout_n, heldout_n);"
            )
        return lines

    def _cell_numbers(self, view: Expr) -> tuple[Expr, int]:
        """Return the numbers of a view's cells, and that expression's rank, or -1 if unknown."""
        outcome, rank = root(view), self.program.rank
        numbers = name(f"heldout_of_{outcome}")
        if self.cells.is_by_rows(outcome):
            if (indices := subscripts(view)) is None:
                return numbers, -1
            depth = self.cells.depths[outcome]
            n_single = sum(rank(one) == 0 for one in indices[:depth])
            return index(numbers, *indices[:depth]), depth - n_single

        def numbered(view: Expr) -> Expr:
            view = view.bare
            if view.kind == "name":
                return numbers
            inner, *rest = view.parts
            if view.kind == "index" or view.text in ("row", "col"):
                return index(numbered(inner), *([EVERYTHING] if view.text == "col" else []), *rest)
            if view.text in ("segment", "head", "tail"):
                return call(view.text, numbered(inner), *rest)
            if rank(inner) < 2:
                return numbered(inner)
            if inner.bare.text == "'":
                return call("to_array_1d", numbered(inner.bare.parts[0]))
            is_matrix = self.program.type_of(outcome).plain == "matrix"
            return call("heldout_by_column" if is_matrix else "to_array_1d", numbered(inner))

        return numbered(view), rank(view)

    def _recording(self, statement: Statement, *, inspecting: bool) -> list[str]:
        own = (share for share in self.cells.shares if share.piece.statement is statement)
        return [line for share in own for line in self._record(share, inspecting=inspecting)]

    def _record(self, share: Share, *, inspecting: bool) -> list[str]:
        """Return the lines that add one piece to the terms of its cells."""
        piece, (numbers, rank) = share.piece, self._cell_numbers(share.view)
        if rank not in (0, 1):
            raise one_for_many(piece.line, share.outcome)
        weights = piece.factors if piece.factors in self._weights else ()
        factors = () if weights else piece.factors
        record = self._record_many if rank else self._record_one
        lines = record(share, numbers, factors, product(weights), inspecting=inspecting)
        if inspecting and piece.statement.kind == "target" and share not in self.cells.joint:
            lines.append(f"heldout_gap[1] += sum(heldout_reals({piece.whole}, 1));")
        # A weight of 0 switches a term off, as in `event[n] * weibull_lpdf(...)`.
        return braced(f"if ({product(weights)} != 0)", lines) if weights else lines

    def _record_one(
        self, share: Share, cell: Expr, factors: tuple[Expr, ...], weight: Expr, *, inspecting: bool
    ) -> list[str]:
        term = self._term(share, factors, lambda expr: expr)
        facts = self._facts(share, cell, term, weight, lambda expr: expr) if inspecting else []
        return [f"heldout_terms[{cell}] += {term};", *facts]

    def _record_many(
        self,
        share: Share,
        numbers: Expr,
        factors: tuple[Expr, ...],
        weight: Expr,
        *,
        inspecting: bool,
    ) -> list[str]:
        elements = Elements(self.program)
        # What is added N times is added once for each of N observations.
        factors = tuple(one for one in factors if not self._is_count(one))
        term = self._term(share, factors, elements.of)
        facts = (
            self._facts(share, index(_CELL, AT), term, weight, elements.of) if inspecting else []
        )
        block = [
            f"array[{COUNT}] int {_CELL} = {numbers};",
            *elements.declarations,
            # Adding to the terms one by one would make a long program slow to load.
            f"vector[{COUNT}] heldout_each;",
            *braced(f"for ({AT} in 1:{COUNT})", [f"heldout_each[{AT}] = {term};", *facts]),
            f"heldout_terms[{_CELL}] += heldout_each;",
            *(_joint_lines(share.piece) if share in self.cells.joint else []),
        ]
        return braced("", [f"int {COUNT} = size({numbers});", *braced(f"if ({COUNT} > 0)", block)])

    def _term(self, share: Share, factors: tuple[Expr, ...], element: OneElement) -> Expr:
        """Return what is recorded in a cell. The joint densities are recorded apart."""
        if share in self.cells.joint:
            return literal(0)
        return share.piece.times(factors, element(share.piece.expr))

    def _is_count(self, factor: Expr) -> bool:
        is_integer = factor.kind == "name" and self.program.type_of(factor.text).base == "int"
        return is_integer or factor.text in SIZES

    def _facts(
        self, share: Share, cell: Expr, term: Expr, weight: Expr, element: OneElement
    ) -> list[str]:
        """Return the lines that record the FACTS of a cell."""
        facts, density = {"reached": "= 1"}, share.density
        if share.piece.statement.kind == "target":
            facts["gap"] = f"-= {binary(weight, '*', term)}"
        if share.role == "jacobian":
            facts["jacobian"] = f"+= {term}"
        if share.role == "density" or weight != literal(1):
            facts["weight"] = f"= {weight}"
        if density is not None and not self.cells.is_by_rows(share.outcome):
            facts |= self._density_facts(share, density, term, element)
        return [f"heldout_{fact}[{cell}] {change};" for fact, change in facts.items()]

    def _density_facts(
        self, share: Share, density: Density, term: Expr, element: OneElement
    ) -> dict[str, str]:
        facts = {}
        if not density.is_tail and (root(density.left) or density.suffix == "lpdf"):
            facts["densities"] = "+= 1"
        if not root(density.left):
            facts["transformed"] = "= 1"
            facts["left"] = f"= {element(density.left)}"
        is_plain = density.function not in self.program.functions and not self.cells.joint
        if is_plain and density.suffix == "lpdf" and share.piece.is_one_call:
            called = next(node for node in term.walk() if node.text.endswith("_lpdf"))
            totals = [f"sum(heldout_reals({one}, 1))" for one in called.parts[1:]]
            facts["arguments"] = f"= {' + '.join(totals) or 0}"
        if BINOMIAL.fullmatch(density.family) and share.piece.is_one_call:
            facts["binomial"] = "= 1"
            facts["trials"] = f"= {element(density.arguments[0])}"
        return facts

    def _kept_joint(self) -> list[str]:
        """Return any line that adds the marginal density of the kept elements of a joint vector."""
        residual = "heldout_residual[heldout_kept]"
        normal = "rep_vector(0, heldout_k), heldout_scale[heldout_kept, heldout_kept]"
        if any("student" in share.piece.expr.text for share in self.cells.joint):
            density = f"multi_student_t_lpdf({residual} | heldout_df[1], {normal})"
            return [f"if (heldout_df[1] > 0) target += {density};"]
        return [f"target += multi_normal_lpdf({residual} | {normal});"] if self.cells.joint else []


def _changes_target(statement: Statement) -> bool:
    if statement.kind == "call":
        return adds_to_target(statement.exprs[0]) or statement.exprs[0].text == "reject"
    return statement.kind in ("target", "tilde")


def _joint_lines(piece: Piece) -> list[str]:
    """Return the lines that record the residuals and the scale of a normal or Student vector."""
    left, *df, mean, matrix = piece.expr.parts
    if "_cholesky" in piece.expr.text:
        matrix = call("multiply_lower_tri_self_transpose", matrix)
    elif "_prec" in piece.expr.text:
        matrix = call("inverse_spd", matrix)
    return [
        f"heldout_residual[{_CELL}] = to_vector({left}) - to_vector({mean});",
        f"heldout_scale[{_CELL}, {_CELL}] = {matrix};",
        *(f"heldout_df[1] = {one};" for one in df),
    ]
