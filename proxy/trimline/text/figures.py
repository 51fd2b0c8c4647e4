"""Figures as a report writes them."""


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def dollars(amount: float | None) -> str:
    return "no price" if amount is None else f"${amount:,.{2 if amount >= 1 or not amount else 4}f}"


def percent(share: float) -> str:
    """With a decimal where a whole number would say too little."""
    return f"{share:.1%}" if 0 < abs(share) < 0.1 else f"{share:.0%}"
