from mmseg_moe.utils.outputs import Output


def plot_sweep(rows: list[dict], output: Output) -> None:
    """One panel for each measure over T, with the experts' stopping rates sharing one."""
    from matplotlib.figure import Figure

    panels: dict[str, list[str]] = {}
    for key in list(rows[0])[1:]:
        panels.setdefault(key.rstrip("0123456789") if "stopped" in key else key, []).append(key)
    columns = min(4, len(panels))
    lines = -(-len(panels) // columns)
    figure = Figure(figsize=(3.2 * columns, 2.6 * lines), layout="constrained")
    for number, (title, keys) in enumerate(panels.items(), 1):
        axes = figure.add_subplot(lines, columns, number, title=title, xlabel="T")
        for key in keys:
            axes.plot(
                [f"{row['T']:g}" for row in rows], [row[key] for row in rows], "o-", label=key
            )
        if len(keys) > 1:
            axes.legend(fontsize=7)
    with output.writing() as path:
        figure.savefig(path, metadata={"Software": output.stamp})
