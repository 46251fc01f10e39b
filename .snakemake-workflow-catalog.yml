usage:
  mandatory-flags:
    desc: Install the Python package `lamina` from this repository beside Snakemake. All jobs run in that environment.
    flags:
  software-stack-deployment:
    conda: false
    apptainer: false
    apptainer+conda: false
  report: true
