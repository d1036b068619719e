"""The rule for each DCGM error code. DCGM's own severities change between releases, so they are ignored."""

from __future__ import annotations

BY_CODE: dict[int, str | None] = {
    80: "remap_failure",
    118: "sram_threshold",
    **dict.fromkeys((7, 8), "retired_pages"),
    **dict.fromkeys((6, 83), "retirement_pending"),
    **dict.fromkeys((84, 85), "remap_pending"),
    **dict.fromkeys((120, 126), "gpu_lost"),
    **dict.fromkeys((4, 14, 15, 57, 71, 81, 88, 99, 100, 103, 106, 109, 125, 127, 128), "dcgm_reset"),
    # Wrong data, a corrupt InfoROM, and errors of memory and links past DCGM's limits.
    **dict.fromkeys(
        (3, 9, 13, 52, 58, 70, 79, 86, 87, 95, 98, 102, 104, 105, 107, 111, *range(113, 117), 119, 121, 132),
        "dcgm_hardware",
    ),
    **dict.fromkeys((112, 123), "dcgm_fabric"),
    122: "dcgm_imex",
    **dict.fromkeys((30, 31, 45, 46, 50, 62, 63, 110), "dcgm_performance"),
    **dict.fromkeys((5, 10, 11, 12, 16, 40, 41, 42, 43, 131), "dcgm_warning"),
    **dict.fromkeys((25, 28, 29, 55, 60, 61, 72, 74), "dcgm_setup"),
    # The test could not run, which says nothing about the GPU.
    **dict.fromkeys(
        (
            *(*range(18, 25), 26, 27, 32, 37, 44, 47, 48, 49, 53, 56, 67, 68, 73, 75, 76, 78, 82, *range(89, 94)),
            *(96, 97, 108, 117, 124, 130),
        )
    ),
}
# DCGM 3 may give no code, only the part of the software test.
BY_PART: dict[str, str | None] = {
    **dict.fromkeys(
        ("persistence_mode", "environment_variables", "environmental_variables", "graphics_processes"), "dcgm_setup"
    ),
    **dict.fromkeys(("blacklist", "denylist", "nvml_library", "cuda_main_library", "cuda_runtime_library")),
    **dict.fromkeys(("permissions", "permissions_and_os_blocks", "permissions_and_os-related_blocks")),
    "inforom": "dcgm_hardware",
}
# Errors that the kernel log or NVML reports directly. DCGM's health check repeats them after a repair.
REPORTED_DIRECTLY = frozenset((4, 6, 7, 8, 15, 16, 80, 81, 83, 84, 85, 101, 109, 118, 120, *range(125, 129), 131))
# The tests that must pass, each with the lowest diagnostic level that includes it.
REQUIRED = {"software": 1, "memory": 2, "pcie": 2, "diagnostic": 3}
