rule stitch:
    """Stitch one bottom to one top, at every layer."""
    input:
        ancient(plan.inputs("stitch")),
    output:
        touch(plan.marker("stitch")),
    log:
        plan.log("stitch"),
    threads: plan.threads("stitch")
    resources:
        **plan.resources("stitch"),
    shell:
        STEP
