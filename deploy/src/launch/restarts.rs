//! Runs a job from its first attempt to its last output, through any restarts.

use std::time::{Duration, Instant};

use tokio::sync::mpsc::UnboundedReceiver;

use super::attempt::Template;
use super::clock::Clock;
use super::lost_host::HOST_PAUSE;
use super::output::Output;
use super::session::{Outcome, Session};
use super::{Event, Events};
use crate::recording::Recording;
use crate::supervisor::Verdict;

/// The pause before a restart doubles with each failure that comes soon after a start, between these.
const SHORTEST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// How long an interrupted launcher waits for a reader to take its last output.
const LAST_OUTPUT: Duration = Duration::from_millis(200);

/// The state that lasts from one attempt to the next.
pub struct Job<'a> {
    pub template: Template<'a>,
    pub is_workload: bool,
    pub output: Output,
    pub recording: &'a mut Recording,
    pub events: Events,
    pub clock: Clock,
    pub restarts: u32,
}

impl<'a> Job<'a> {
    pub fn new(
        template: Template<'a>,
        is_workload: bool,
        output: Output,
        recording: &'a mut Recording,
        events: Events,
    ) -> Self {
        Self { template, is_workload, output, recording, events, clock: Clock::new(), restarts: 0 }
    }

    /// Runs until the hosts are done and the output is written, and gives the exit status.
    pub async fn run(mut self, mut queue: UnboundedReceiver<Event>) -> u8 {
        let settings = self.template.settings;
        let (mut pause, mut backoff) = (Duration::ZERO, Duration::ZERO);
        loop {
            let start = Instant::now() + pause;
            let Outcome { status, may_restart, lost_host, is_hurried } =
                match self.template.start(self.restarts, pause, &self.events) {
                    Ok(attempt) => Session::new(&mut self, attempt).run(&mut queue).await,
                    Err(error) => {
                        self.output.say(&format!("cannot start the job: {error}"));
                        return self.finish(queue, 1, false).await;
                    }
                };
            if !may_restart || self.restarts == settings.max_restarts {
                if may_restart && self.restarts > 0 {
                    self.output.say("the job has failed again, and --max-restarts allows no more");
                }
                return self.finish(queue, status, is_hurried).await;
            }
            backoff = if start.elapsed() < LONGEST_PAUSE { 2 * backoff } else { Duration::ZERO };
            backoff =
                backoff.clamp(lost_host.map_or(SHORTEST_PAUSE, |_| HOST_PAUSE), LONGEST_PAUSE);
            pause = lost_host.map_or(backoff, |host| host.wait(settings.grace, backoff));
            self.restarts += 1;
            self.recording.restart();
            self.output.end(&Vec::from_iter(0..settings.size));
            self.output.say(&format!(
                "starting the job again in {:.1} s: restart {} of {}",
                pause.as_secs_f64(),
                self.restarts,
                settings.max_restarts
            ));
        }
    }

    /// Waits until all output is written.
    async fn finish(
        self,
        mut queue: UnboundedReceiver<Event>,
        mut status: u8,
        is_hurried: bool,
    ) -> u8 {
        let mut threads = self.output.threads;
        drop(self.output);
        let limit = self.template.settings.timeout;
        let left = limit.map_or(Duration::MAX, |limit| limit.saturating_sub(self.clock.run_time()));
        let mut timeout = if is_hurried { LAST_OUTPUT } else { left.max(LAST_OUTPUT) };
        let mut warnings = Vec::new();
        while threads > 0 {
            let Ok(Some(event)) = tokio::time::timeout(timeout, queue.recv()).await else {
                // Standard error may be the stream that nobody reads, so only the status reports
                // the missing output.
                return if status == 0 { Verdict::TIMED_OUT } else { status };
            };
            match event {
                Event::Flushed => threads -= 1,
                Event::Warning(text) => warnings.push(text),
                Event::OutputClosed if status == 0 => status = Verdict::CLOSED_OUTPUT.status,
                Event::Fault(message) if status == 0 => {
                    status = 1;
                    crate::complain(&message);
                }
                Event::Interrupt(signal) => {
                    (status, timeout) = (128 + signal.as_raw() as u8, LAST_OUTPUT)
                }
                _ => {}
            }
        }
        warnings.iter().for_each(|warning| crate::complain(warning));
        status
    }
}
