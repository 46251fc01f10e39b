rule tables:
    """Gather the rows of a study's steps."""
    input:
        ancient(plan.inputs("tables")),
    output:
        touch(plan.marker("tables")),
    log:
        plan.log("tables"),
    localrule: True
    shell:
        STEP


rule report:
    """Draw the figures, write the page, and put them in the study's folder."""
    input:
        ancient(plan.inputs("report")),
    output:
        touch(plan.marker("report")),
    log:
        plan.log("report"),
    localrule: True
    shell:
        STEP
