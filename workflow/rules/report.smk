from lamina.launch.flow import PUBLISHED_FILES


rule tables:
    """Gather the rows of a study's steps."""
    input:
        flow.inputs("tables"),
    output:
        flow.marker("tables"),
    log:
        flow.log("tables"),
    localrule: True
    conda:
        flow.environment
    resources:
        local_cores=1,
    params:
        command=flow.command("tables"),
    shell:
        STEP


# A checkpoint, since only afterwards is it known which of the study's files have changed.
checkpoint report:
    """Draw the figures, write the page, and replace those files in the study's folder that differ."""
    input:
        flow.inputs("report"),
    output:
        flow.marker("report"),
    log:
        flow.log("report"),
    localrule: True
    conda:
        flow.environment
    resources:
        local_cores=1,
    params:
        command=flow.command("report"),
    shell:
        STEP


# Snakemake wipes and touches the outputs of a job that runs. So `report` writes these files, and the two rules below
# only tie them to it. Their jobs run for a file that is still missing afterwards, and say so.
rule publish:
    """The page, a table, or a figure as PDF, in the study's folder."""
    input:
        flow.report_of,
    output:
        flow.published(f"{{file,{PUBLISHED_FILES}}}"),
    log:
        flow.published_log("{file}"),
    localrule: True
    conda:
        flow.environment
    params:
        command=flow.publish_command,
    shell:
        "({params.command}) 2>&1 | tee {log:q} >&2"


rule figure:
    """A figure as PNG, in the study's folder."""
    input:
        flow.report_of,
    output:
        report(
            flow.published("figures/{figure,[^/]+}.png"),
            caption="../report/figure.rst",
            category=flow.about_figure("section"),
            subcategory="{study}",
            labels=flow.figure_labels,
        ),
    log:
        flow.published_log("{figure}.png"),
    localrule: True
    conda:
        flow.environment
    params:
        command=flow.publish_command,
        caption=flow.about_figure("caption"),
    shell:
        "({params.command}) 2>&1 | tee {log:q} >&2"
