"""`tf-jit-passes hlo`: export, fuse and inspect XLA modules."""

import argparse
import json
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tf_jit_passes.cli import exit_codes
from tf_jit_passes.cli.arguments import parse_names, parse_shape
from tf_jit_passes.errors import InputError
from tf_jit_passes.report.wording import count

if TYPE_CHECKING:
    from tf_jit_passes.hlo import Module

_EXAMPLES = """examples:
  tf-jit-passes hlo export model/ model.hlo --optimized --shape x=4096,1024
  tf-jit-passes hlo fuse model.hlo fused.hlo --verify
  tf-jit-passes hlo domains sharded.hlo --isolate --output guarded.hlo

Files named *.hlo or *.txt are HLO text. Others are a binary HloModuleProto or HloProto.
"""


def add_parser(subparsers: Any) -> None:
    parser = subparsers.add_parser(
        "hlo",
        help="export, fuse and inspect the modules that XLA compiles",
        description="Work on the HLO modules that XLA compiles.",
        epilog=_EXAMPLES,
    )
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    export = commands.add_parser("export", help="write the HLO of a signature or of one cluster")
    export.add_argument("model", metavar="MODEL", help="a SavedModel, or a frozen GraphDef or MetaGraph")
    export.add_argument("output", metavar="OUT")
    export.add_argument("--signature", metavar="KEY", help="default: serving_default, or the only one")
    export.add_argument(
        "--cluster", metavar="NAME", help="one cluster of an optimized model; runs the model once"
    )
    export.add_argument("--optimized", action="store_true", help="take the module after XLA's passes")
    export.add_argument(
        "--outputs", type=parse_names, default=(), metavar="A,B", help="for a graph with no signature"
    )
    export.add_argument("--samples", metavar="PATH", help="requests, of which the first is used")
    export.add_argument(
        "--shape", type=parse_shape, action="append", metavar="NAME=1,224,224,3", help="may repeat"
    )
    export.set_defaults(run=_export)

    fuse = commands.add_parser("fuse", help="merge siblings and producers into multi-output fusions")
    fuse.add_argument("input", metavar="IN")
    fuse.add_argument("output", metavar="OUT")
    fuse.add_argument("--fuel", type=int, metavar="N", help="stop after N fusions")
    fuse.add_argument(
        "--target", choices=("cpu", "gpu"), default="cpu", help="whose rules apply (default: cpu)"
    )
    fuse.add_argument(
        "--threads", type=int, metavar="N", help="CPU threads to plan for (default: this machine's)"
    )
    fuse.add_argument("--verify", action="store_true", help="run both modules, and write only if they agree")
    fuse.set_defaults(run=_fuse)

    domains = commands.add_parser("domains", help="list, isolate, verify or remove domains")
    domains.add_argument("input", metavar="IN")
    domains.add_argument(
        "--kind", metavar="K", help="one kind of boundary (default: all; sharding to isolate)"
    )
    domains.add_argument("--json", action="store_true", help="print the domains as JSON")
    domains.add_argument(
        "--isolate", action="store_true", help="first add boundaries where annotations differ"
    )
    domains.add_argument("--verify", action="store_true", help="fail if a domain's boundaries disagree")
    domains.add_argument("--remove", action="store_true", help="turn boundaries back into annotations")
    domains.add_argument("-o", "--output", metavar="OUT", help="where to write the changed module")
    domains.set_defaults(run=_domains)


def _export(args: argparse.Namespace) -> int:
    from tf_jit_passes.frontends.hlo_export import export_hlo
    from tf_jit_passes.hlo.shapes import describe
    from tf_jit_passes.models.destination import check_inputs_spared
    from tf_jit_passes.models.packed import sources_of
    from tf_jit_passes.models.samples import sample_files

    samples = sample_files(args.samples)
    check_inputs_spared(samples, Path(args.output))
    # XLA compiles in the values that decide a shape, even a sample's.
    sources = [*sources_of(args.model, Path(args.output)), *samples]
    module = export_hlo(
        args.model,
        signature=args.signature,
        cluster=args.cluster,
        optimized=args.optimized,
        outputs=args.outputs,
        samples=args.samples,
        shapes=dict(args.shape or ()),
    )
    _write(module, args.output, sources)
    total = sum(len(computation.instructions) for computation in module.computations)
    taken = [describe(parameter.shape) for parameter in module.entry.parameters]
    listed = ", ".join(taken[:8]) + ", ..." * (len(taken) > 8)
    print(f"Wrote {total} instructions. Parameters: {listed or 'none'}")
    return exit_codes.OK


def _fuse(args: argparse.Namespace) -> int:
    from tf_jit_passes import hlo

    module = hlo.read(args.input)
    original = hlo.from_proto(module.to_proto()) if args.verify else None
    report = hlo.fuse(module, target=args.target, fuel=args.fuel, threads=args.threads)
    for fusion in report.fusions:
        print(fusion)
    print(f"{count(len(report.fusions), 'fusion')}, {report.bytes_saved} bytes saved")
    for noun, reasons in (("instruction", report.excluded_instructions), ("pair", report.refused_pairs)):
        for reason, number in reasons.most_common():
            print(f"Passed over {count(number, noun)}: {reason}")
    if original:
        agreement = hlo.verify(original, module)
        print(f"Verified on the CPU: {agreement.values} values agree within {agreement.largest_error:.1e}")
        if agreement.unsteady_values:
            print(f"Left out {agreement.unsteady_values} values that rounding alone moves as much")
    _write(module, args.output, [Path(args.input)])
    return exit_codes.OK


def _domains(args: argparse.Namespace) -> int:
    if args.remove and not args.output:
        raise InputError("--remove changes the module, so name a file for it with --output")
    from tf_jit_passes import hlo

    module, notes = hlo.read(args.input), []
    if args.isolate:
        notes.append(f"Boundaries added: {hlo.isolate_domains(module, args.kind or 'sharding')}")
    if args.verify:
        hlo.verify_domains(module, args.kind)
        notes.append("The boundaries of every domain agree")
    if args.remove:
        notes.append(f"Boundaries removed: {hlo.remove_domains(module, args.kind)}")
    found = hlo.DomainMap(module, args.kind)
    if args.kind and not (found.boundaries or notes):
        notes.append(f"There is no boundary of kind {args.kind!r}")
    domains = found.to_json()
    if args.output:
        _write(module, args.output, [Path(args.input)])
    if args.json:
        print(json.dumps(domains))
        return exit_codes.OK
    for domain in domains["domains"]:
        metadata = f" ({domain['kind']} {domain['metadata']})" if domain["kind"] else ""
        print(f"Domain {domain['id']} in {domain['computation']}, metadata {domain['metadata_id']}{metadata}")
        for key in ("entering", "instructions", "leaving"):
            if domain[key]:
                print(f"  {key}: {', '.join(domain[key])}")
    for note in notes:
        print(note)
    return exit_codes.OK


def _write(module: "Module", output: str, sources: list[Path]) -> None:
    """The file appears whole or not at all, so OUT may be IN."""
    from tf_jit_passes import hlo
    from tf_jit_passes.models.destination import staged

    path = Path(output)
    if path.exists() and not path.is_file():
        raise InputError(f"{output} is not a file; name one to write the module to")
    with staged(Path(os.path.realpath(path)), sources) as staging:
        named = staging.with_name(f"named {path.name}")  # The name decides the format.
        hlo.write(module, named)
        named.rename(staging)
