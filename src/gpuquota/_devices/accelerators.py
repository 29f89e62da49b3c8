"""Tells from its name whether an extended resource or a DRA driver may offer accelerators."""

import re

_WORDS = re.compile(
    r"gpu|cuda|mig-|accel|neuron|gaudi|ascend|inferentia|trainium|fpga|spyre|qaic"
    r"|(?<![a-z])v?([tnxiv]pu|[dg]cu|mlu)(?![a-z]{4})"
)
# Their plugins may name a resource after the chip, as in nvidia.com/GH100_H100_SXM5_80GB.
_MAKERS = re.compile(
    r"(^|\.)(nvidia\.com|amd\.com|habana\.ai|cambricon\.com|hygon\.com|iluvatar\.(ai|com)|mthreads\.com"
    r"|metax-tech\.com|birentech\.com|kunlunxin\.com|enflame\.com|vastaitech\.com|tenstorrent\.com|graphcore\.ai"
    r"|furiosa\.ai|rebellions\.ai|xilinx\.com)(/|$)"
)
# What else those makers offer: networks, switches, and settings of a pod that also asks for a card.
_OTHER_THINGS = re.compile(
    r"rdma|roce|sriov|hostdev|mlnx|infiniband|nvswitch|compute-domain|imex|/priority$"
    r"|(?<![a-z])(v?nics?|ainic|ib|vfs?|sfs?|net|network|eth|bf\d?|cx\d)(?![a-z])"
)
_INTEL_SETTINGS = ("gpu.intel.com/millicores", "gpu.intel.com/tiles", "gpu.intel.com/memory.max")


def looks_like_accelerator(name: str) -> bool:
    name = name.lower()
    if _WORDS.search(name):
        return name not in _INTEL_SETTINGS
    return bool(_MAKERS.search(name)) and not _OTHER_THINGS.search(name)
