//! Reports what the ranks are doing: at a stall or a holdup, on request, and before ending a job in
//! which no rank has failed.

use std::time::{Duration, Instant};

use rankwire_runtime::control::Order;
use rankwire_runtime::stall::some_ranks;
use rustix::process::Signal;

use super::inquiry::{self, Inquiry, Occasion, Step};
use super::{Action, Joining, Rank, Supervisor, Verdict, signal_name};

impl Supervisor {
    /// The launcher was sent a signal that ends the job. The ranks get it too if they may expect it.
    pub fn interrupt(&mut self, now: Instant, signal: Signal) {
        let number = signal.as_raw();
        let verdict =
            Verdict::failure(128 + number as u8, format!("ended by {}", signal_name(number)));
        let is_typed = signal == Signal::INT && self.policy.has_terminal;
        let is_usual = matches!(signal, Signal::INT | Signal::HUP | Signal::QUIT);
        let passed_on = if is_usual { signal } else { Signal::TERM };
        self.stop(now, verdict, passed_on, Occasion::Signal { is_typed });
    }

    /// The job has run for as long as `limit` allows.
    pub fn time_out(&mut self, now: Instant, limit: Duration) {
        let message = format!("ended by --timeout after {} s", limit.as_secs_f64());
        let occasion = Occasion::Timeout { takes_stacks: !self.policy.is_term_urgent };
        self.stop(now, Verdict::failure(Verdict::TIMED_OUT, message), Signal::TERM, occasion);
    }

    /// Prints what every rank is doing, as soon as they have said.
    pub fn request_report(&mut self, now: Instant) {
        if self.stop.is_none() {
            self.ask(now, Occasion::Request);
        }
    }

    /// A host's answer to [`Action::TakeStack`]: the stack, or why there is none.
    pub fn stack(&mut self, rank: usize, stack: Result<String, String>) {
        if let Some(inquiry) = &mut self.inquiry {
            inquiry.stack(rank, stack);
        }
    }

    /// Ends the job once the ranks have said what they are doing, or at once if that would tell nothing.
    pub(super) fn stop(
        &mut self,
        now: Instant,
        verdict: Verdict,
        signal: Signal,
        occasion: Occasion,
    ) {
        if let Some(inquiry) = self.inquiry.as_mut().filter(|_| self.stop.is_some()) {
            inquiry.hurry(now);
            return self.inquire(now);
        }
        let is_failing = self.end_at.is_some() || self.verdict.is_some();
        let is_routine = self.policy.is_workload && matches!(occasion, Occasion::Signal { .. });
        if is_failing || is_routine || !self.ranks.iter().any(|rank| rank.joined) {
            let earlier = self.first_cause().filter(|_| self.end_at.is_some());
            return self.end(earlier.unwrap_or(verdict), signal.as_raw());
        }
        self.stop = Some((verdict, signal.as_raw()));
        self.ask(
            now,
            if self.policy.is_workload {
                Occasion::Timeout { takes_stacks: false }
            } else {
                occasion
            },
        );
    }

    fn ask(&mut self, now: Instant, occasion: Occasion) {
        self.inquiry = Some(Inquiry::new(now, occasion, self.stalls.all_waits(now)));
        self.announce(Order::Report);
    }

    pub(super) fn inquire(&mut self, now: Instant) {
        let Some(inquiry) = &mut self.inquiry else { return };
        // The ranks keep running while a stack is taken. If they all succeed meanwhile, so does the
        // job.
        let has_succeeded = |rank: &Rank| rank.exit.is_some() && rank.status() == 0;
        if inquiry.follows_time_limit() && self.ranks.iter().all(has_succeeded) {
            (self.inquiry, self.stop) = (None, None);
            return self.fail(self.conclude());
        }
        match inquiry.advance(now, &self.ranks, &self.joining) {
            Step::Wait => {}
            Step::TakeStacks(of) => {
                self.actions
                    .extend(of.into_iter().map(|(rank, pid)| Action::TakeStack { rank, pid }));
            }
            Step::Done(report) => {
                let holdup = self.inquiry.take().and_then(|inquiry| inquiry.holdup());
                self.actions.extend(report.map(Action::Say));
                if let Some((mut verdict, signal)) = self.stop.take() {
                    // The rank that timed out may have waited for one that only waited in its turn.
                    if let Some((message, holdup)) = verdict.message.as_mut().zip(holdup) {
                        *message += &format!("; held up by {}", some_ranks(holdup.ranks));
                    }
                    self.end(verdict, signal);
                }
            }
        }
    }

    fn watch_join(&mut self, now: Instant) {
        let waited = self.joining.waited(now);
        let what = |time: Duration, joining: &Joining| {
            format!(
                "ranks have waited {} s for {} to join",
                time.as_secs_f64(),
                joining.missing(&self.ranks)
            )
        };
        if let Some(limit) = self.policy.wait_timeout.filter(|&limit| waited >= limit) {
            let message = format!("ended by --wait-timeout: {}", what(limit, &self.joining));
            self.fail(Verdict::failure(1, message));
        } else if self.joining.warn(now) {
            self.actions
                .push(Action::Say(what(Duration::from_secs(waited.as_secs()), &self.joining)));
        }
    }

    pub(super) fn watch_stalls(&mut self, now: Instant) {
        self.watch_join(now);
        for (index, rank) in self.ranks.iter().enumerate() {
            self.stalls.set_ended(now, index, !rank.is_running() || rank.finished);
        }
        let Some(since) = self.stalls.since() else {
            let may_ask = self.inquiry.is_none() && !self.policy.is_workload;
            if may_ask && self.stalls.new_holdup(now).is_some() {
                self.ask(now, Occasion::Holdup);
            }
            return;
        };
        let waited = now.saturating_duration_since(since);
        let is_fatal = self.policy.stall_timeout.is_some_and(|limit| waited >= limit);
        if is_fatal || self.stalls.warn(now) {
            let (title, waits) = (self.stalls.title(now), self.stalls.all_waits(now));
            let text = inquiry::report(&title, &waits, &self.ranks, &self.joining, |_, _| None);
            match is_fatal {
                true => self.fail(Verdict::failure(1, format!("ended by --stall-timeout: {text}"))),
                false => self.actions.push(Action::Say(text)),
            }
        }
    }
}
