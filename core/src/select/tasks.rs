//! Does the tasks of a round, and sums them up for the rounds that follow.
//!
//! A task reads its stretch, the letters in its bin and the sums so far. It leaves letters, and a small finding for the sum.

use anyhow::Result;

use super::contamination::Tally;
use super::draws::Draws;
use super::letters::Posted;
use super::mix::Mixture;
use super::outbox::Desk;
use super::picks::starts;
use super::rounds::Round;
use super::selector::{Handed, Selector, Summary, findings};

/// What the tasks of a round have in common, of the earlier rounds' sums.
pub struct Known<'s> {
    tally: Tally,
    draws: Draws<'s>,
}

impl<'s> Selector<'s> {
    pub fn known_before(&self, round: Round) -> Result<Known<'s>> {
        let tally = if matches!(round, Round::Hash | Round::Sift) { self.found(Round::Tally, round)? } else { None };
        Ok(Known { tally: tally.unwrap_or_default(), draws: Draws::before(self, round)? })
    }

    pub fn run(&self, round: Round, known: &Known, task: usize, desk: &mut Desk) -> Result<Handed> {
        let (tally, draws, nothing) = (&known.tally, &known.draws, |()| Handed::default());
        let handed = match round {
            Round::Tally => Handed::finding(&self.tally(task)?)?,
            Round::Hash => self.post_hashes(task, tally, desk).map(nothing)?,
            Round::Match if self.is_near() => self.arrange_meetings(task, desk).map(nothing)?,
            Round::Match => self.find_exact_copies(task, desk).map(nothing)?,
            Round::Rank => self.rank(task, desk).map(nothing)?,
            Round::Lend => self.lend(task, desk).map(nothing)?,
            Round::Compare => self.compare(task, desk).map(nothing)?,
            Round::Sift => self.sift(task, tally, desk)?,
            Round::Split => Handed::finding(&draws.draw_prompts(self.survivors(task)?)?)?,
            Round::Sample => Handed::finding(&draws.stock_of_records(self.survivors(task)?)?)?,
            Round::Trim => Handed::finding(&draws.undecided_records(self.survivors(task)?)?)?,
            Round::Weigh => Handed::finding(&draws.stock_of_tokens(self.survivors(task)?)?)?,
            Round::TopUp => Handed::finding(&draws.undecided_rows(self.survivors(task)?)?)?,
            Round::Pick => self.pick(task, draws, desk)?,
            Round::Order => Handed::finding(&self.order(task, draws, desk)?)?,
            Round::Index => Handed { index: self.save_index(task, desk)?, ..Handed::default() },
            Round::Deal => self.deal(task, desk).map(nothing)?,
        };
        Ok(Handed { posted: desk.posted.clone(), ..handed })
    }

    /// `tasks` are all of the round.
    pub fn sum(&self, round: Round, tasks: &[&Handed], desk: &mut Desk) -> Result<Summary> {
        use serde_json::to_string as json;
        let mut posts: Vec<Posted> = tasks.iter().map(|task| task.posted.clone()).collect();
        let draws = || Draws::before(self, round);
        if round == Round::Compare {
            self.settle(&posts, desk)?;
        }
        let finding = match round {
            Round::Tally => json(&findings(tasks)?.into_iter().fold(Tally::default(), Tally::merged))?,
            Round::Split => json(&draws()?.splits.fill_counts(findings(tasks)?)?)?,
            Round::Sample => json(&draws()?.samples.cut_roughly(self.recipe, &findings(tasks)?)?)?,
            Round::Trim => json(&draws()?.samples.cut_exactly(&findings::<Vec<_>>(tasks)?.concat()))?,
            Round::Weigh => json(&Mixture::new(self.recipe, &findings(tasks)?)?)?,
            Round::TopUp => {
                let mixture: Mixture = (self.summary)(Round::Weigh)?.finding()?;
                json(&mixture.topped_up(&findings::<Vec<_>>(tasks)?.concat()))?
            }
            Round::Pick => json(&starts(&findings(tasks)?))?,
            Round::Order => json(&self.selection(draws()?, &findings(tasks)?)?)?,
            _ => String::new(),
        };
        posts.push(desk.posted.clone());
        Ok(Summary { posts, finding })
    }
}
