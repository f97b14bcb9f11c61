"""The researcher's own verifier of a golden attachment, whose seal pins this file's digest. Do not edit it."""


def check(episode):
    return {"result": len(episode.answer) < 6, "findings": {"length": len(episode.answer)}}
