"""A traced lineage in a few lines."""

from collections.abc import Iterator

from histodap.audit.findings import text_of
from histodap.audit.lineage import Node
from histodap.errors import format_list


def summarise(target: str, node: Node) -> Iterator[str]:
    if "used_by" in node:
        yield f"{target} is used by {len(node['used_by'])} of the reports."
        for use in node["used_by"]:
            scores = (f"{p.partition('/')[2]} {text_of(own)}" for p, own in use["results"].items())
            samples = f"{use['tiles']:,} samples in {format_list(use['parts'])}"
            if use.get("id", target) != target:
                samples = f"it is {use['id']}, with {samples}"
            yield f"  {use['experiment']}: {samples}; {format_list(scores, 2)}"
        return
    yield f"{target} is {text_of(node['value'])}." if "value" in node else f"Experiment {target}"
    if source := node.get("computed_from"):
        head = f" by {source['head']}" if "head" in source else ""
        yield f"  From: predictions{head} in {format_list(source['trials'], 3)}"
    sizes = (
        f"{key}: {len(own):,}" for key, own in node["splits"].items() if ", repeat " not in key
    )
    yield f"  Cohort: {'; '.join(sizes)}"
    for name, dataset in node["datasets"].items():
        source = dataset["spec"]["source"]
        origin = source.get("url") or source.get("path") or source.get("files") or source["kind"]
        yield f"  Dataset {name}: {len(dataset['files']):,} files with checksums, from {origin}"
    for encoder in node["encoders"]:
        weights = f", weights {encoder['sha256'][:12]}" if "sha256" in encoder else ""
        yield f"  Encoder: {encoder['name']}{weights}"
    stages = len(node["stages"])
    yield f"  Made by: histodap {node['histodap']}, seed {node['spec']['seed']}, {stages} stages"
