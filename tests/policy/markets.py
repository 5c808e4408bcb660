from dataclasses import replace


def with_columns(market, **columns):
    return replace(market, rows=market.rows.assign(**columns))
