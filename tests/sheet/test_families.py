"""Distributions, bonds, engineering and database functions, against LibreOffice."""

import random

import pytest

import anycl.sheet
from anycl.sheet.engine import calculator
from tests.sheet import books
from tests.sheet.formulas import each

LAST = 11
DISTRIBUTIONS = [
    *each("=@(B2,C2)", "CHIDIST CHISQ.DIST.RT T.DIST.RT T.DIST.2T"),
    *each("=@(A2,C2)", "CHIINV CHISQ.INV CHISQ.INV.RT T.INV T.INV.2T TINV"),
    *each("=@(B2,C2,E2)", "CHISQ.DIST T.DIST EXPON.DIST EXPONDIST"),
    *each("=@(B2,C2,D2)", "FDIST F.DIST.RT"),
    *each("=@(A2,C2,D2)", "FINV F.INV F.INV.RT BETADIST BETAINV BETA.INV GAMMAINV GAMMA.INV CONFIDENCE.T"),
    *each("=@(B2,C2,D2,E2)", "F.DIST GAMMADIST GAMMA.DIST WEIBULL WEIBULL.DIST"),
    *each("=@(C2,D2,A2,E2)", "BINOMDIST BINOM.DIST NEGBINOM.DIST"),
    *each("=@(D2,A2,A3)", "BINOM.INV CRITBINOM"),
    *each("=@(C2,B2,E2)", "POISSON POISSON.DIST"),
    *each("=@(B2)", "GAMMA GAMMALN GAMMALN.PRECISE ERF.PRECISE ERFC.PRECISE"),
    "=BETA.DIST(B2,C2,2,E2,0,9)",
    "=TDIST(B2,C2,E2+1)",
    "=NEGBINOMDIST(C2,D2,A2)",
    "=HYPGEOMDIST(1,C2,D2,50)",
    "=HYPGEOM.DIST(1,C2,D2,50,E2)",
]
SAMPLES = [
    *each("=@(B2:B6,C2:C6)", "FTEST F.TEST"),
    *each("=@(C2:D4,C5:D7)", "CHITEST CHISQ.TEST"),
    *each("=@(B2:B7,C2:C7,E2+1,MOD(C2,3)+1)", "TTEST T.TEST"),
    *each("=@(B2:B7,C2/2)", "ZTEST Z.TEST"),
    *each("=@($B$2:$B$6,MEDIAN($B$2:$B$6))", "PERCENTRANK PERCENTRANK.INC PERCENTRANK.EXC"),
    "=TRIMMEAN(B2:B9,A2)",
    "=SKEW.P(B2:B9)",
    "=PROB({1,2,3,4},{0.1,0.2,0.3,0.4},E2+1,3)",
    "{=SUM(FREQUENCY(C2:C9,{3;6})*{1;10;100})}",
    "{=MAX(MODE.MULT(E2:E4))}",
    "{=INDEX(LOGEST(B2:B7,A2:A7),1,E2+1)}",
    "=GROWTH(B2:B7,A2:A7,C2)",
    *each("=AGGREGATE(@)", "9,6,B2:B7 12,6,B2:B7 14,6,B2:B7,2"),
]
BONDS = [
    *each("=@(F2,G2,H2,I2)", "COUPDAYBS COUPDAYS COUPDAYSNC COUPNCD COUPNUM COUPPCD"),
    *each("=@(F2,G2,K2,K3,H2,4*E2)", "DURATION MDURATION"),
    "=PRICE(F2,G2,K2,K3,100,H2,E2)",
    "=YIELD(F2,G2,K2,90+C2,100,H2,E2)",
    *each("=@(F2,G2,90+C2,100,2+E2)", "DISC INTRATE YIELDDISC"),
    *each("=@(F2,G2,K2,100,2+E2)", "PRICEDISC ACCRINTM"),
    "=RECEIVED(F2,G2,100,K2,2+E2)",
    "=PRICEMAT(F2,G2,F2-D2,K2,K3,2+E2)",
    "=YIELDMAT(F2,G2,F2-D2,K2,90+C2,2+E2)",
    "=ACCRINT(F2-D2,F2+50,F2,K2,1000,2,2)",
    "=ODDLPRICE(F2,F2+D2,F2-D2,K2,K3,100,2,0)",
    "=ODDLYIELD(F2,F2+D2,F2-D2,K2,99.9,100,2,0)",
    *each("=@(B2,D2)", "DOLLARDE DOLLARFR"),
    "=AMORLINC(2400,F2,F2+D2*5,300,C2,0.15,4*E2)",
    "=FVSCHEDULE(D2,K2:K5)",
]
ENGINEERING = [
    *each("=@(B2,E2)", "BESSELI BESSELJ"),
    *each("=@(J2)", "IMABS IMAGINARY IMARGUMENT IMREAL IMCONJUGATE"),
    *each(
        "=IMAGINARY(@(J2))",
        "IMCOS IMCOSH IMCOT IMCSC IMCSCH IMEXP IMLN IMLOG10 IMLOG2 IMSEC IMSECH IMSIN IMSINH IMSQRT IMTAN",
    ),
    *each("=@(J2,J3)", "IMPRODUCT IMSUB IMSUM"),
    "=IMREAL(IMDIV(J2,J3))",
    "=IMREAL(IMPOWER(J2,B2))",
    '=COMPLEX(C2-3,D2,"j")',
    *each("=@(D2-20)", "DEC2BIN DEC2HEX DEC2OCT"),
    *each("=@(DEC2BIN(D2-20))", "BIN2DEC BIN2HEX BIN2OCT"),
    *each("=@(DEC2HEX(D2-20))", "HEX2BIN HEX2DEC HEX2OCT"),
    *each("=@(DEC2OCT(D2-20))", "OCT2BIN OCT2DEC OCT2HEX"),
    *each("=@(D2,C2)", "BITAND BITOR BITXOR BITLSHIFT BITRSHIFT COMBINA PERMUTATIONA MULTINOMIAL"),
    *each("=@(C2,C3)", "DELTA GESTEP"),
    "=BASE(F2,D2,6)",
    "=DECIMAL(C2&C3,D2)",
    "=ROMAN(D2*111,I2)",
    "=ARABIC(ROMAN(D2*111))",
    "=FACTDOUBLE(D2)",
    "=SERIESSUM(A2,C2,2,B2:B4)",
    *each("=CONVERT(B2,@)", '"mi","km" "F","C" "hr","mn" "kJ","J"'),
    "=MDETERM(A2:C4)",
    "{=SUM(MINVERSE(A2:C4)*MUNIT(3))}",
]
OTHERS = [
    *each(
        '=@($A$1:$E$21,"B",$M$1:$N$3)',
        "DAVERAGE DCOUNT DCOUNTA DMAX DMIN DPRODUCT DSTDEV DSTDEVP DSUM DVAR DVARP",
    ),
    "=DGET($A$1:$E$21,4,$O$1:$O$2)",
    '=NETWORKDAYS.INTL(F2,F2+D2*3,"0100110",$F$2:$F$9)',
    "=WORKDAY.INTL(F2,D2-20,MOD(C2,7)+1,$F$2:$F$9)",
    "=DOLLAR(B2*999,E2)",
    "=ADDRESS(D2,C2,MOD(C2,4)+1)",
    '=INDIRECT("B"&C2+1)',
    "=SUM(OFFSET($B$2,C2,0,E2+1,2))",
    "=SUM($B$2:INDEX($B$2:$B$21,C2))",
    '=CELL("row",B5)+SHEET()+SHEETS()+AREAS(B2:C3)',
    *each("=@(B2)", "ISREF ISFORMULA"),
]
FORMULAS = [*DISTRIBUTIONS, *SAMPLES, *BONDS, *ENGINEERING, *OTHERS]
COLUMNS = books.formula_columns(FORMULAS)


def data():
    rng = random.Random(22)
    draws = {
        "A": lambda: round(rng.uniform(0.02, 0.98), 6),
        "B": lambda: round(rng.uniform(0.1, 8), 6),
        "C": lambda: rng.randint(1, 9),
        "D": lambda: rng.randint(10, 30),
        "E": lambda: rng.randint(0, 1),
        "F": lambda: rng.choice([45000, 45365]) + rng.randint(0, 12),
        "G": lambda: 46100 + 365 * rng.randint(0, 4) + rng.randint(0, 9),
        "H": lambda: rng.choice([1, 2, 4]),
        "I": lambda: rng.randint(0, 4),
        "J": lambda: f"{rng.randint(-3, 3)}{rng.choice([-2, 0.5, 3]):+}i",
        "K": lambda: rng.randint(1, 90) / 1000,
    }
    cells = {}
    for letter, draw in draws.items():
        cells |= books.down(letter, [letter, *(draw() for _ in range(20))])
    criteria = {"M": ["C", ">4", "<3"], "N": ["E", 1], "O": ["A", cells["A7"]]}
    for letter, values in criteria.items():
        cells |= books.down(letter, values)
    return cells


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    cells = data()
    for column, formula in COLUMNS.items():
        cells |= books.filled(formula, column, 2, LAST)
    return books.save(tmp_path_factory.mktemp("families") / "all.xlsx", cells)


def differences(path, expected):
    results = anycl.sheet.load(path, device="numpy").recalculate()
    assert results.problems == []
    found = {}
    for column, formula in COLUMNS.items():
        for address in (f"{column}{row}" for row in range(2, LAST + 1)):
            ours, theirs = results["Sheet1"][address], expected[address]
            if isinstance(ours, anycl.sheet.CellError) or not books.agree(ours, theirs):
                found.setdefault(formula, f"{formula} in {address}: {ours!r}, not {theirs!r}")
    return "\n".join(found.values())


def test_all_agree_with_libreoffice(path, tmp_path):
    (saved,) = books.libreoffice(tmp_path, path)
    assert not differences(path, books.saved_values(saved)["Sheet1"])


@pytest.mark.slow
def test_traced_plans_agree_with_the_host(path, monkeypatch):
    expected = anycl.sheet.load(path, device="numpy").recalculate()["Sheet1"]
    monkeypatch.setattr(calculator.Calculator, "uses_device", lambda self: True)
    monkeypatch.setattr(calculator, "SMALLEST_ON_DEVICE", 8)
    assert not differences(path, expected)
