"""The tokens of one split of running text."""

from lamina.data.prepared import PreparedSplit
from lamina.steps.job import Job
from lamina.steps.subject import load_tokenizer_alone
from lamina.study.specs import SubjectSpec
from lamina.tasks.corpus import store_tokens


def run(job: Job) -> None:
    split = PreparedSplit(job.input("rows"))
    store_tokens(split, load_tokenizer_alone(job, job.spec(SubjectSpec), split), job.out)
