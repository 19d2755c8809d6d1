//! Tests the standard variables that disable the OTLP export.

use super::*;

#[test]
fn spans_are_posted_only_if_the_otlp_exporter_is_selected_and_sampling_is_on() {
    const EXPORTER: &str = "OTEL_TRACES_EXPORTER";
    const SAMPLER: &str = "OTEL_TRACES_SAMPLER";
    let cases = [
        (EXPORTER, "console", false),
        (EXPORTER, "zipkin,logging", false),
        (EXPORTER, "otlp/stdout", false),
        (EXPORTER, "otlp,None", false),
        (EXPORTER, "OTLP", true),
        (EXPORTER, "console, otlp", true),
        (EXPORTER, "", true),
        (SAMPLER, "Always_Off", false),
        (SAMPLER, "parentbased_always_off", false),
        (SAMPLER, "traceidratio", false),
        (SAMPLER, "always_on", true),
    ];
    let traced = TracingTestEnv::new(&[("OTEL_TRACES_SAMPLER_ARG", "0")]);
    let mut expected_prompts = Vec::new();
    for (name, value, is_exported) in cases {
        let prompt = format!("{name}={value}");
        let client = traced.build_harness_client().with_env(name, value).start_client();
        client.create_session().run_prompt(prompt.as_str());
        if value == "console" {
            client.wait_for_stderr("OTEL_TRACES_EXPORTER names \"console\"");
        }
        expected_prompts.extend(is_exported.then_some(prompt));
    }

    let spans = traced.flush_spans();

    let roots = spans.iter().filter(|span| span.name == "agent_turn");
    let mut prompts: Vec<_> = roots.map(|span| span.get_text("input.value")).collect();
    prompts.sort_unstable();
    expected_prompts.sort_unstable();
    assert_eq!(prompts, expected_prompts);
}
