//! Sends `tracing` events to standard error, each line tagged with its PE.

use crate::settings::Settings;
use std::time::Instant;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::time::FormatTime;
use tracing_subscriber::layer::SubscriberExt;

/// Parses `FARSIDE_LOG`. `tracing` takes any word for a layer, so a misspelt level is caught here.
pub(crate) fn parse_filter(text: &str) -> Option<Targets> {
    let text: String = text.to_lowercase().split_whitespace().collect();
    let filter: Targets = (!text.is_empty()).then_some(text)?.parse().ok()?;
    let known = filter.iter().all(|(layer, _)| layer.starts_with("farside"));
    known.then_some(filter)
}

struct Tag {
    pe: usize,
    start: Instant,
}

impl FormatTime for Tag {
    fn format_time(&self, line: &mut Writer<'_>) -> std::fmt::Result {
        write!(line, "farside: PE {}: {:.6}", self.pe, self.start.elapsed().as_secs_f64())
    }
}

/// Starts logging if the settings ask for it.
pub(crate) fn start(settings: &Settings, pe: usize) {
    let debug = settings.debug.then(|| Targets::new().with_target("farside", LevelFilter::DEBUG));
    let Some(filter) = settings.log.clone().or(debug) else { return };
    let lines = tracing_subscriber::fmt::layer()
        .with_writer(std::io::stderr)
        .with_timer(Tag { pe, start: Instant::now() });
    // A Rust program's own subscriber, or that of an earlier init, stays in place.
    let _ = tracing::subscriber::set_global_default(
        tracing_subscriber::registry().with(filter).with(lines),
    );
}
