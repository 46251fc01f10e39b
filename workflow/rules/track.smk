rule track:
    """Catch MLflow up with the journals, when there is no step to run and so no follower."""
    output:
        touch(TRACKED),
    log:
        "logs/track.log",
    localrule: True
    shell:
        "{PYTHON:q} -m lamina.tracking > {log} 2>&1"
