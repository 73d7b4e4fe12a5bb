"""Twelve labelled paths, to be written as tables of many forms."""

VOLES = {f"img/{number}.jpg": ("Rötelmaus", "Écureuil roux")[number % 2] for number in range(12)}


def lines(form, header=None):
    rows = [
        form.format(path, label, id=path[4:-4], odd=n % 2, half=n // 6) for n, (path, label) in enumerate(VOLES.items())
    ]
    return [header, *rows] if header else rows
