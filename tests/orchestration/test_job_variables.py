from retentia.orchestration.jobs.variables import variables_in


def test_the_variables_that_a_spec_names_travel_but_secrets_do_not(monkeypatch):
    monkeypatch.setenv("DATA", "/mnt/data")
    monkeypatch.setenv("UNNAMED", "here")
    monkeypatch.setenv("JUDGE_API_KEY", "opens-every-door")
    monkeypatch.setenv("DATABASE", "postgres://me:a-long-password@db/results")
    monkeypatch.delenv("UNSET", raising=False)
    spec = "a: ${oc.env:DATA}/x\nb: ${oc.env:JUDGE_API_KEY}\nc: ${oc.env:DATABASE}"
    assert variables_in([spec, "vars.d=${oc.env:UNSET,3}"]) == {"DATA": "/mnt/data", "UNSET": None}
