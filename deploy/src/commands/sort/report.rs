//! What the sort shows on standard error: the progress bar and the table of `--stats`.

use std::time::Duration;

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressFinish, ProgressStyle};
use rankwire_workloads::sort::{Phase, Progress, Stats};

use crate::commands::columns::{Align, columns, row};

/// A sort that takes less time than this shows no progress bar.
const DELAY: Duration = Duration::from_millis(200);

/// Shows rank 0's progress as the whole job's, since the ranks have equal parts and move in step.
/// With `output_shows`, the bar is cleared before the first line is written.
pub fn progress_bar(
    target: ProgressDrawTarget,
    ranks: usize,
    output_shows: bool,
) -> impl Fn(Progress) + Send + Sync {
    let bar = ProgressBar::with_draw_target(None, target).with_finish(ProgressFinish::AndClear);
    let style = |template| ProgressStyle::with_template(template).expect("a valid template");
    let measured = style("{msg:8} {wide_bar} {percent:>3}% {elapsed:>4}");
    let open_ended = style("{msg:8} {bytes} {elapsed:>4}");
    move |progress: Progress| {
        let (phase, done, total) = (progress.phase(), progress.done(), progress.total());
        if output_shows && matches!(phase, Phase::Exchange | Phase::Write) {
            bar.finish_and_clear();
        }
        if bar.is_finished() || bar.elapsed() < DELAY {
            return;
        }
        if bar.message() != phase.to_string() {
            bar.set_style(if total.is_some() { &measured } else { &open_ended }.clone());
            bar.set_message(phase.to_string());
        }
        bar.update(|state| {
            state.set_len(total.unwrap_or(0) * ranks as u64);
            state.set_pos(done * ranks as u64);
        });
    }
}

/// Three tables with a row for each rank: its amounts, its work and its waiting.
pub fn table(ranks: &[Stats]) -> String {
    let mean = ranks.iter().map(|rank| rank.bytes() as f64).sum::<f64>() / ranks.len() as f64;
    let share = |rank: &Stats| if mean > 0.0 { rank.bytes() as f64 / mean } else { 1.0 };
    let heading = ["rank", "lines read", "bytes read", "lines", "bytes", "share", "spilled"];
    let mut amounts = vec![row(heading)];
    for (number, rank) in ranks.iter().enumerate() {
        let counts =
            [number as u64, rank.lines_read(), rank.bytes_read(), rank.lines(), rank.bytes()];
        let rest = [format!("{:.3}", share(rank)), rank.bytes_spilled().to_string()];
        amounts.push(counts.iter().map(u64::to_string).chain(rest).collect());
    }
    [
        columns(&amounts, Align::Right),
        times("work", ranks, Stats::work),
        times("wait", ranks, Stats::wait),
    ]
    .join("\n")
}

fn times(kind: &str, ranks: &[Stats], time: fn(&Stats, Phase) -> Duration) -> String {
    let phases = Phase::ALL.iter().map(Phase::to_string);
    let mut rows =
        vec![[format!("{kind}, s")].into_iter().chain(phases).chain(["total".into()]).collect()];
    for (number, rank) in ranks.iter().enumerate() {
        let mut times: Vec<_> = Phase::ALL.iter().map(|&phase| time(rank, phase)).collect();
        times.push(times.iter().sum());
        let seconds = times.iter().map(|time| format!("{:.3}", time.as_secs_f64()));
        rows.push([number.to_string()].into_iter().chain(seconds).collect());
    }
    columns(&rows, Align::Right)
}
