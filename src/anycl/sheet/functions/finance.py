"""Annuities, present values and rates of return. Money that is paid out is negative."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from anycl.sheet.cells import BLANK, BOOLEAN, DIVIDE, NUM, NUMBER, TEXT, VALUE
from anycl.sheet.compute import operations as op
from anycl.sheet.compute.areas import Area, first_error
from anycl.sheet.compute.operations import Logical, Number
from anycl.sheet.compute.values import Value
from anycl.sheet.functions.aggregates import fold_all, listed, numbers_in
from anycl.sheet.functions.registry import Flag, Table, function

_NEWTON_STEPS = 12


def growth(rate: Number, periods: Number) -> tuple[Number, Number]:
    """What 1 grows to, and what 1 paid at the end of each period does. Small rates keep their digits."""
    factor = op.pow(1 + rate, periods)
    gain = op.where(abs(rate) < 0.5, op.expm1(periods * op.log1p(rate)), factor - 1)
    return factor, op.where(rate == 0, periods, gain / rate)


def _timing(rate: Number, in_advance: Logical) -> Number:
    return op.where(in_advance, 1 + rate, 1.0)


@function("FV")
def future_value(
    rate: Number, periods: Number, payment: Number, present: Number = 0.0, in_advance: Flag = False
) -> Value:
    factor, annuity = growth(rate, periods)
    result = Value.of_number(-(present * factor + payment * _timing(rate, in_advance) * annuity))
    return result.failing((rate == -1) & (periods < 0), DIVIDE)


@function("PV")
def present_value(
    rate: Number, periods: Number, payment: Number, future: Number = 0.0, in_advance: Flag = False
) -> Value:
    return future_value(rate, -periods, -payment, future, in_advance)


@function("PMT")
def payment(
    rate: Number, periods: Number, present: Number, future: Number = 0.0, in_advance: Flag = False
) -> Number:
    _, annuity = growth(rate, periods)
    return op.require(rate > -1, -(present * rate + (present + future) / annuity) / _timing(rate, in_advance))


def _balance(rate: Number, done: Number, periods: Number, present: Number, future: Number) -> Number:
    """What is owed after some periods. Unlike FV, this is no small difference of large amounts."""
    factor, so_far = growth(rate, done)
    return (present * factor * growth(rate, periods - done)[1] - future * so_far) / growth(rate, periods)[1]


@function("IPMT")
def interest_payment(
    rate: Number,
    period: Number,
    periods: Number,
    present: Number,
    future: Number = 0.0,
    in_advance: Flag = False,
) -> Number:
    interest = -rate * _balance(rate, period - 1, periods, present, future) / _timing(rate, in_advance)
    return op.require(
        (period >= 1) & (period < periods + 1), op.where(op.both(in_advance, period == 1), 0.0, interest)
    )


@function("PPMT")
def principal_payment(
    rate: Number,
    period: Number,
    periods: Number,
    present: Number,
    future: Number = 0.0,
    in_advance: Flag = False,
) -> Number:
    # Unlike PMT - IPMT, this keeps its digits where the payment is nearly all interest.
    repaid = (
        -(present + future)
        * op.pow(1 + rate, period - 1)
        / growth(rate, periods)[1]
        / _timing(rate, in_advance)
    )
    first = payment(rate, periods, present, future, in_advance)
    return op.require(
        (period >= 1) & (period < periods + 1), op.where(op.both(in_advance, period == 1), first, repaid)
    )


@function("CUMPRINC", toolpak=True)
def principal_paid(
    rate: Number, periods: Number, present: Number, first: Number, last: Number, timing: Number
) -> Number:
    first, last, in_advance = op.require(first >= 1, -op.floor(-first)), op.floor(last), timing == 1
    before, after = (
        _balance(rate, done, periods, present, 0.0) / _timing(rate, in_advance) for done in (first - 1, last)
    )
    allowed = (rate > 0) & (present > 0) & (first >= 1) & (first <= last) & (last <= periods)
    return op.require(allowed & (in_advance | (timing == 0)), after - op.where(first == 1, present, before))


@function("CUMIPMT", toolpak=True)
def interest_paid(
    rate: Number, periods: Number, present: Number, first: Number, last: Number, timing: Number
) -> Number:
    paid = payment(rate, periods, present, 0.0, timing == 1) * (op.floor(last) + op.floor(-first) + 1)
    return paid - principal_paid(rate, periods, present, first, last, timing)


@function("ISPMT")
def even_interest(rate: Number, period: Number, periods: Number, present: Number) -> Value:
    return Value.of_number(present * rate * (period / periods - 1)).failing(periods == 0, DIVIDE)


@function("NPER")
def period_count(
    rate: Number, payment: Number, present: Number, future: Number = 0.0, in_advance: Flag = False
) -> Number:
    gain = -(present + future) * rate / (payment * _timing(rate, in_advance) + present * rate)
    return op.where(rate == 0, -(present + future) / payment, op.log1p(gain) / op.log1p(rate))


def _solve(sums: Callable[[Number], tuple[Number, Number, Number, Number]], guess: Number) -> Number:
    """The rate at which what comes in is worth what goes out.

    `sums(x)` gives both worths at the rate exp(x) - 1, and their slopes. The logarithm of their ratio is
    nearly straight in x, so Newton's method needs few steps from any guess.
    """

    def step(x: Number) -> Number:
        incoming, outgoing, incoming_slope, outgoing_slope = sums(x)
        change = op.log(incoming / outgoing) / (incoming_slope / incoming - outgoing_slope / outgoing)
        return x - op.where(incoming == outgoing, 0.0, change)

    x = op.iterate(step, op.log1p(guess), _NEWTON_STEPS)
    incoming, outgoing, _, _ = sums(x)
    return op.require((abs(incoming - outgoing) < 1e-11 * incoming) & (op.expm1(x) > -1), op.expm1(x))


@function("RATE")
def rate(
    periods: Number,
    payment: Number,
    present: Number,
    future: Number = 0.0,
    in_advance: Flag = False,
    guess: Number = 0.1,
) -> Number:
    # A payment on the first or the last day is one with the amount of that day.
    first, last = present + op.where(in_advance, payment, 0.0), future + op.where(in_advance, 0.0, payment)
    between = periods - 1
    amounts = [[op.maximum(sign * amount, 0.0) for amount in (first, payment, last)] for sign in (1, -1)]

    def sums(x: Number) -> tuple[Number, Number, Number, Number]:
        rate, shrink = op.expm1(x), op.expm1(-between * x)
        discount, level = op.exp(-periods * x), abs(x) < 1e-9
        annuity = op.where(x == 0, between, -shrink / rate)
        slope = op.where(
            level, -between * periods / 2, (between * (shrink + 1) - annuity * (rate + 1)) / rate
        )
        worths = [now + each * annuity + end * discount for now, each, end in amounts]
        slopes = [each * slope - end * periods * discount for _, each, end in amounts]
        return worths[0], worths[1], slopes[0], slopes[1]

    return op.require(periods > 0, _solve(sums, op.minimum(guess, 300 / periods)))


def _flows(areas: list[Area], rate: Number) -> tuple[Number, Number]:
    """The numbers of the areas, with 0 for other cells, and how many numbers each one makes."""
    cells = listed(areas)
    areas[0].frame.afford(cells.number.shape[0], blockwise=not op.varies(rate))
    is_number = op.spread(cells.holds(NUMBER), cells.number.shape)
    times = op.swap_axes(op.scan(op.swap_axes(op.where(is_number, 1.0, 0.0)), "sum"))
    return op.where(is_number, cells.number, 0.0), times


def _worth(flows: Number, times: Number, rate: Number) -> Number:
    return op.settled(op.reduce(op.where(flows == 0, 0.0, flows / op.pow(1 + rate, times)), "sum", 0))


@function("NPV")
def net_present_value(rate: Number, *given: Area) -> Value:
    areas = numbers_in(given)
    area, window = areas[0], areas[0].window
    grows = window is not None and not window.start_moves and area.stored[1 - area.frame.axis] == 1
    if grows and len(areas) == 1 and not op.varies(rate):
        block = Area(area.frame, area.stored, area.cells)
        flows, times = _flows([block], rate)
        terms = op.where(flows == 0, 0.0, flows / op.pow(1 + rate, times))
        result = area.reduce(op.reshape(terms, (*area.stored, 1)), "sum")
    else:
        result = _worth(*_flows(areas, rate), rate)
    return Value.of_number(result).failing(rate == -1, DIVIDE).after(first_error(areas))


def _rate_of_return(flows: Number, times: Number, guess: Number) -> Number:
    parts = op.maximum(flows, 0.0), op.maximum(-flows, 0.0)

    def sums(x: Number) -> tuple[Number, Number, Number, Number]:
        discount = op.exp(-times * x)
        worths = [op.settled(op.reduce(part * discount, "sum", 0)) for part in parts]
        slopes = [-op.settled(op.reduce(part * discount * times, "sum", 0)) for part in parts]
        return worths[0], worths[1], slopes[0], slopes[1]

    return _solve(sums, op.minimum(guess, 300 / op.maximum(op.settled(op.reduce(times, "max", 0)), 1.0)))


@function("IRR")
def internal_rate(values: Table, guess: Number = 0.1) -> Value:
    flows, times = _flows([values], guess)
    result = Value.of_number(_rate_of_return(flows, times - 1, guess))
    return result.failing((guess <= -1) | (values.first_error() != 0), VALUE)


@function("MIRR")
def modified_internal_rate(values: Table, finance_rate: Number, reinvestment_rate: Number) -> Value:
    flows, times = _flows([values], finance_rate + reinvestment_rate)
    incoming = _worth(op.maximum(flows, 0.0), times - 1, reinvestment_rate)
    outgoing = _worth(op.maximum(-flows, 0.0), times - 1, finance_rate)
    periods = op.settled(op.reduce(times, "max", 0)) - 1
    result = op.pow(incoming / outgoing, 1 / periods) * (1 + reinvestment_rate) - 1
    return (
        Value.of_number(result).failing((outgoing == 0) | (periods == 0), DIVIDE).after(values.first_error())
    )


def _dated(
    values: Area,
    dates: Area,
    rate: Number,
    result: Callable[[Number, Number], Number],
    refused: int,
    error: int,
) -> Value:
    """A cell of the `refused` kinds gives the `error`."""
    amounts, days = listed([values]), listed([dates])
    if amounts.number.shape[0] != days.number.shape[0]:
        return Value.of_error(NUM)
    values.frame.afford(amounts.number.shape[0], blockwise=not op.varies(rate))
    years = (op.floor(days.number) - op.floor(days.number[:1])) / 365
    # A row that is blank in both adds nothing, wherever its date of 0 puts it.
    years = op.where((days.number == 0) & (amounts.number == 0), 0.0, years)
    early = op.settled(op.reduce(op.minimum(years, days.number), "min", 0)) < 0
    others = fold_all((values, dates), lambda cells: op.where(cells.holds(refused), 1, 0), "sum")
    answer = Value.of_number(result(amounts.number, years)).failing(early, NUM).failing(others > 0, error)
    return answer.after(first_error((values, dates)))


@function("XNPV", toolpak=True)
def dated_present_value(rate: Number, values: Table, dates: Table) -> Value:
    def worth(flows: Number, years: Number) -> Number:
        return op.require(rate > 0, _worth(flows, years, rate))

    return _dated(values, dates, rate, worth, TEXT | BOOLEAN | BLANK, NUM)


@function("XIRR", toolpak=True)
def dated_internal_rate(values: Table, dates: Table, guess: Number = 0.1) -> Value:
    return _dated(values, dates, guess, partial(_rate_of_return, guess=guess), TEXT | BOOLEAN, VALUE)


@function("FVSCHEDULE", toolpak=True)
def compounded(principal: Number, rates: Table) -> Value:
    factor = rates.fold(lambda cells: op.where(cells.holds(NUMBER), 1 + cells.number, 1.0), "prod")
    others = rates.fold(lambda cells: op.where(cells.holds(TEXT | BOOLEAN), 1, 0), "sum")
    return Value.of_number(principal * factor).failing(others > 0, VALUE).after(rates.first_error())


@function("EFFECT", toolpak=True)
def effective_rate(nominal: Number, periods: Number) -> Number:
    count = op.floor(periods)
    return op.require((nominal > 0) & (count >= 1), op.expm1(count * op.log1p(nominal / count)))


@function("NOMINAL", toolpak=True)
def nominal_rate(effective: Number, periods: Number) -> Number:
    count = op.floor(periods)
    return op.require((effective > 0) & (count >= 1), count * op.expm1(op.log1p(effective) / count))


@function("RRI")
def equivalent_rate(periods: Number, present: Number, future: Number) -> Number:
    return op.require(periods > 0, op.pow(future / present, 1 / periods) - 1)


@function("PDURATION")
def periods_to_reach(rate: Number, present: Number, future: Number) -> Number:
    return op.require((rate > 0) & (present > 0), op.log(future / present) / op.log1p(rate))
