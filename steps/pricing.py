"""Plain functions, which can be called and tested without odp."""


def commissions(revenue, bands):
    """Each band's percentage applies to the part of an artist's total that lies within it."""
    tops = [band["above"] for band in bands[1:]] + [None]

    def compute_commission(total):
        parts = (max(min(total, top or total) - band["above"], 0) for band, top in zip(bands, tops, strict=True))
        return round(sum(part * band["percent"] for part, band in zip(parts, bands, strict=True)) / 100, 2)

    return [{"artist": row["artist"], "commission": compute_commission(row["total"])} for row in revenue.to_pylist()]


def has_rows(rows):
    return len(rows) > 0
