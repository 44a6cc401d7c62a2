"""Checks the machine code that nvcc made: check_sass.py CUOBJDUMP LIBRARY."""

import os
import re
import subprocess
import sys
from pathlib import Path

BOTH = ("sm_80", "sm_90a")
ASYNC_MMA = ("HMMA.16816.F32", "LDSM.16.M88.4", "LDSM.16.MT88.4", "LDGSTS.E.BYPASS.LTC128B.128")
WIDE = ("LDG.E.128", "STG.E.128")

# Part of a mangled name: its architectures, its forms in each, and the instructions they must have.
HOT_KERNELS = {
    "12split_decodeI": (BOTH, 14, ASYNC_MMA),
    "12merge_splitsI": (BOTH, 2, ("LDG.E.128",)),
    "9flash_mmaI": (BOTH, 14, ASYNC_MMA),
    "12split_decodeI.*Lb1E": (BOTH, 8, ("LDGSTS.E ", "SHFL.IDX")),
    "14flash_backwardI.*WarpProducts": (BOTH, 16, ASYNC_MMA),
    "14flash_backwardI.*WarpgroupProducts": (("sm_90a",), 12, ("HGMMA.64x64x16", "LDGSTS")),
    "13norm_backwardI.*Lb1E": (BOTH, 3, WIDE),
    "14gated_backwardI.*Lb1E": (BOTH, 3, WIDE),
    "11flash_wgmmaI.*Lb1E": (("sm_90a",), 6, ("HGMMA.64x", "LDGSTS", "USETMAXREG")),
    "11flash_wgmmaI.*Lb0E": (("sm_90a",), 6, ("HGMMA.64x", "UTMALDG.4D", "USETMAXREG")),
    "7rmsnormI.*Lb1E": (BOTH, 3, WIDE),
    "4ropeI.*Lb1E": (BOTH, 3, WIDE),
    "11elementwiseI.*Lb1E": (BOTH, 3, WIDE),
    "9copy_rowsI.*Lb1E": (BOTH, 3, WIDE),
    "12expert_tilesI": (BOTH, 4, ("HMMA.16816.F32", "LDSM.16.M88.4", "LDGSTS.E.BYPASS")),
    "13expert_(hidden|output)I.*Lb1E": (BOTH, 6, ("LDG.E.128",)),
    "13stream_memoryE": (BOTH, 1, WIDE),
    "15wgmma_peak_rateI": (("sm_90a",), 2, ("HGMMA.64x128x16",)),
}


def kernels(cuobjdump: Path, library: str, option: str) -> dict[tuple[str, str], str]:
    """What cuobjdump says of each (architecture, kernel)."""
    # It looks for nvdisasm on the PATH.
    environment = os.environ | {"PATH": f"{cuobjdump.parent}{os.pathsep}{os.environ['PATH']}"}
    text = subprocess.check_output([cuobjdump, option, library], env=environment, text=True)
    found = {}
    for image in text.split("Fatbin elf code:")[1:]:
        arch = re.findall(r"arch = (\w+)", image)[0]
        parts = re.split(r"Function :? ?(\w+)", image)
        found |= {(arch, name): body for name, body in zip(parts[1::2], parts[2::2], strict=True)}
    return found


def wgmma_faults(code: str, usage: str) -> list[str]:
    faults = []
    # setmaxnreg shares out exactly this many; with fewer, the consumers would wait for ever.
    if "REG:168 " not in usage:
        faults.append("does not start with 168 registers")
    # ptxas serialises products it cannot keep in flight, and may move a wait up.
    overlapped = re.search(r"DEPBAR\.LE gsb0, 0x1(.*?)DEPBAR\.LE gsb0, 0x0", code, re.DOTALL)
    after_masks = overlapped[1].rpartition("LDG")[2] if overlapped else ""
    if after_masks.count("MUFU.EX2") < 32:
        faults.append("its softmax does not overlap P V")
    if code.count("WARPGROUP.DEPBAR") > 4:
        faults.append("its products are serialised")
    if code.count("WARPGROUP.ARRIVE") > 4:
        faults.append("ptxas had to add a wgmma.fence")
    return faults


def main(cuobjdump: Path, library: str) -> int:
    codes = kernels(cuobjdump, library, "-sass")
    usages = kernels(cuobjdump, library, "-res-usage")
    faults = [
        f"{arch} {name}: spills, or has an array on the stack"
        for (arch, name), code in codes.items()
        if "STACK:0 " not in usages[arch, name] or re.search(r"\b(STL|LDL)\b", code)
    ]
    for pattern, (archs, forms, instructions) in HOT_KERNELS.items():
        matches = [key for key in codes if re.search(pattern, key[1])]
        if sorted(arch for arch, _ in matches) != sorted(archs * forms):
            faults.append(f"{pattern}: expected {forms} kernels for each of {archs}")
        for key in matches:
            problems = [f"has no {wanted}" for wanted in instructions if wanted not in codes[key]]
            if "flash_wgmmaI" in key[1]:
                problems += wgmma_faults(codes[key], usages[key])
            if "WarpgroupProducts" in key[1] and codes[key].count("WARPGROUP.DEPBAR") > 3:
                problems.append("its products are serialised")
            faults += [f"{key[0]} {key[1]}: {problem}" for problem in problems]
    print(*faults, f"{len(codes)} kernels, {len(faults)} faults", sep="\n")
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), sys.argv[2]))
