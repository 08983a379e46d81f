//! Budgets over days and months: what is spent, what is reserved, and whose turn it is when there is too little.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use brake1_common::{ids::ReviewId, usage::Money};
use jiff::{Timestamp, civil::Date};

use super::ledger::{Account, AccountKey, Charge, day_of, open_days};
use crate::{
    config::{Budget, BudgetName, Per, canonical_name},
    rules::fair_queue::FairQueue,
};

/// One budget's money in the current window, for all of its repositories or for one.
#[derive(Clone, Debug)]
pub struct Balance {
    pub budget: Arc<Budget>,
    pub repo: Option<String>,
    /// What jobs of unknown usage hold counts as spent.
    pub spent: Money,
    pub held: Money,
    pub reserved: Money,
    /// A review waits for this balance's reservations to end, and newcomers must not slip past it.
    is_contested: bool,
    is_told: bool,
}

/// Why a balance cannot reserve an amount, from the mildest cause to the gravest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Shortage {
    /// The money is there once jobs that are under way have ended.
    Reserved,
    /// The money is there in the next window.
    Spent,
    TooSmall,
}

/// The money that some jobs ask for. They get the most, unless the window of a budget has less than that left.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Need {
    pub least: Money,
    pub most: Money,
}

/// A review that waits for money. Within a repository the oldest goes first.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Waiter {
    pub opened_at: Timestamp,
    pub review: ReviewId,
    pub repo: Arc<str>,
    pub need: Need,
    /// A later attempt or a recurrence check goes ahead of new rounds.
    pub finishes_work: bool,
}

#[derive(Debug, Default)]
pub struct Budgets {
    budgets: Vec<Arc<Budget>>,
    accounts: BTreeMap<AccountKey, Account>,
    today: Date,
    balances: Vec<Balance>,
    balances_of: foldhash::HashMap<Arc<str>, Vec<usize>>,
    /// The first queue is for new rounds, and the second for reviews that finish work.
    queues: [FairQueue<Waiter>; 2],
    /// Money has come free or a review has come to wait since the queues were last served.
    needs_serving: bool,
    pub changed: BTreeSet<AccountKey>,
    /// The operator is still to be told that these are spent.
    pub newly_spent: Vec<Balance>,
}

impl Balance {
    pub fn name(&self) -> BudgetName {
        let repos = self.repo.as_deref().or(self.budget.scope()).map(str::to_owned);
        BudgetName { limit: self.budget.limit, window: self.budget.window, repos }
    }

    /// `set_aside` is the part of what is reserved that belongs to the asker.
    fn shortage(&self, need: Money, set_aside: Money, may_jump: bool) -> Option<Shortage> {
        let limit = self.budget.limit;
        if need > limit {
            Some(Shortage::TooSmall)
        } else if self.spent + need > limit {
            Some(Shortage::Spent)
        } else {
            let is_taken = self.spent + (self.reserved - set_aside) + need > limit;
            (is_taken || (self.is_contested && !may_jump)).then_some(Shortage::Reserved)
        }
    }
}

impl Budgets {
    pub fn new(budgets: &[Budget], accounts: Vec<Account>, now: Timestamp) -> Self {
        let mut this = Self {
            budgets: budgets.iter().cloned().map(Arc::new).collect(),
            today: day_of(now),
            accounts: accounts.into_iter().map(|account| (account.key.clone(), account)).collect(),
            ..Self::default()
        };
        for budget in this.budgets.clone().iter().filter(|budget| budget.per == Per::All) {
            this.open_balance(budget, None);
        }
        this.recount();
        this
    }

    /// The same accounts under other budgets. Every review must then reserve and queue again.
    pub fn reloaded(self, budgets: &[Budget], now: Timestamp) -> Self {
        Self { changed: self.changed, ..Self::new(budgets, self.accounts.into_values().collect(), now) }
    }

    /// After a step of the clock, other days are open. The accounts in memory are never older than the stored ones.
    pub fn take_in(&mut self, stored: Vec<Account>, now: Timestamp) {
        stored.into_iter().for_each(|account| _ = self.accounts.entry(account.key.clone()).or_insert(account));
        self.today = day_of(now);
        self.recount();
    }

    /// How many reviews each of the balances keeps waiting. A review counts only for the one that blocks it longest.
    pub fn waiting(&self) -> Vec<usize> {
        let mut counts = vec![0; self.balances.len()];
        for waiter in self.waiters() {
            let blocking = self.shortage(&waiter.repo, waiter.need, Money(0), false);
            let index = blocking.and_then(|(_, balance)| self.balances.element_offset(balance));
            index.into_iter().for_each(|index| counts[index] += 1);
        }
        counts
    }

    pub fn today(&self) -> Date {
        self.today
    }

    pub fn balances(&self) -> &[Balance] {
        &self.balances
    }

    pub fn account(&self, key: &AccountKey) -> Option<&Account> {
        self.accounts.get(key)
    }

    pub fn renewed_at(&self, balance: &Balance) -> Timestamp {
        balance.budget.window.end(self.today)
    }

    fn open_balance(&mut self, budget: &Arc<Budget>, repo: Option<String>) -> usize {
        let known = self.balances.iter().position(|own| Arc::ptr_eq(&own.budget, budget) && own.repo == repo);
        known.unwrap_or_else(|| {
            let (budget, (spent, held, reserved, is_contested, is_told)) = (budget.clone(), Default::default());
            self.balances.push(Balance { budget, repo, spent, held, reserved, is_contested, is_told });
            self.balances.len() - 1
        })
    }

    fn change_account(&mut self, key: &AccountKey) -> &mut Account {
        self.changed.insert(key.clone());
        self.accounts.entry(key.clone()).or_insert_with(|| Account { key: key.clone(), ..Account::default() })
    }

    /// Opens the balances of a repository if it is new. Returns one copy of its name for all who need it.
    pub(super) fn enrol(&mut self, repo: &str) -> Arc<str> {
        if let Some((known, _)) = self.balances_of.get_key_value(repo) {
            return known.clone();
        }
        let covering: Vec<_> = self.budgets.iter().filter(|budget| budget.covers(repo)).cloned().collect();
        let own = |budget: &Budget| (budget.per == Per::Repo).then(|| canonical_name(repo));
        let balances = covering.iter().map(|budget| self.open_balance(budget, own(budget))).collect();
        let repo = Arc::<str>::from(repo);
        self.balances_of.insert(repo.clone(), balances);
        repo
    }

    fn over(&self, repo: &str) -> impl Iterator<Item = &Balance> {
        self.balances_of.get(repo).into_iter().flatten().map(|index| &self.balances[*index])
    }

    fn edit(&mut self, repo: &str, mut edit: impl FnMut(&mut Balance)) {
        self.balances_of.get(repo).into_iter().flatten().for_each(|index| edit(&mut self.balances[*index]));
    }

    /// Edits the balances whose current window holds this account.
    fn edit_for(&mut self, key: &AccountKey, mut edit: impl FnMut(&mut Balance)) {
        let today = self.today;
        self.edit(&key.repo, |balance| {
            if (balance.budget.window.first_day(today)..=*open_days(today).end()).contains(&key.day) {
                edit(balance);
            }
        });
        self.needs_serving = true;
    }

    fn recount(&mut self) {
        let mut accounts = std::mem::take(&mut self.accounts);
        accounts.retain(|key, _| open_days(self.today).contains(&key.day) || self.changed.contains(key));
        self.balances
            .iter_mut()
            .for_each(|balance| (balance.spent, balance.held, balance.is_told) = (Money(0), Money(0), false));
        for (key, account) in &accounts {
            self.enrol(&key.repo);
            self.edit_for(key, |balance| {
                (balance.spent, balance.held) = (balance.spent + account.used(), balance.held + account.held);
                balance.is_told |= account.told.contains(&balance.name());
            });
        }
        (self.accounts, self.needs_serving) = (accounts, true);
    }

    /// Reservations outlast midnight, and count against the new window.
    pub fn turn_day(&mut self, now: Timestamp) {
        if day_of(now) > self.today {
            self.today = day_of(now);
            self.recount();
        }
    }

    pub fn book(&mut self, charge: &Charge) {
        let account = self.change_account(&charge.account);
        let (used_before, held_before) = (account.used(), account.held);
        account.book(charge);
        let (used, held) = (account.used(), account.held);
        self.edit_for(&charge.account, |balance| {
            (balance.spent, balance.held) = (balance.spent + used - used_before, balance.held + held - held_before);
        });
    }

    pub(super) fn reserve(&mut self, repo: &str, before: Money, now: Money) {
        if before != now {
            self.edit(repo, |balance| balance.reserved = balance.reserved + now - before);
            self.needs_serving |= now < before;
        }
    }

    /// More is promised than there is, as when the operator has lowered a budget.
    pub fn is_overdrawn(&self, repo: &str) -> bool {
        self.over(repo).any(|balance| balance.spent + balance.reserved > balance.budget.limit)
    }

    /// How much must be reserved to meet the need.
    pub fn amount_for(&self, repo: &str, need: Need) -> Money {
        self.over(repo).map(|balance| balance.budget.limit - balance.spent).fold(need.most, Money::min).max(need.least)
    }

    /// The balance that keeps `need` from being reserved for the longest, if any does.
    pub fn shortage(
        &self,
        repo: &str,
        need: Need,
        set_aside: Money,
        finishes_work: bool,
    ) -> Option<(Shortage, &Balance)> {
        let (need, may_jump) = (self.amount_for(repo, need), finishes_work || set_aside > Money(0));
        let short = self.over(repo).filter_map(|balance| Some((balance.shortage(need, set_aside, may_jump)?, balance)));
        short.filter(|_| need > Money(0)).max_by_key(|(shortage, balance)| (*shortage, balance.budget.window))
    }

    pub(super) fn requeue(&mut self, from: Option<&Waiter>, to: Option<&Waiter>) {
        if let Some(waiter) = from {
            self.queues[usize::from(waiter.finishes_work)].remove(&waiter.repo, waiter);
        }
        if let Some(waiter) = to {
            self.queues[usize::from(waiter.finishes_work)].insert(&waiter.repo, waiter.clone());
        }
        self.needs_serving = true;
    }

    pub fn waiters(&self) -> impl Iterator<Item = &Waiter> {
        self.queues.iter().flat_map(FairQueue::iter)
    }

    fn shortage_for(&self, waiter: &Waiter) -> Option<Shortage> {
        self.shortage(&waiter.repo, waiter.need, Money(0), false).map(|(shortage, _)| shortage)
    }

    /// The next review whose need can be met. The caller must reserve that before it asks again.
    pub fn next_turn(&mut self) -> Option<Waiter> {
        if !self.needs_serving {
            return None;
        }
        self.balances.iter_mut().for_each(|balance| balance.is_contested = false);
        // A review that must wait for the next window does not hold up those behind it that need less.
        let mut heads = Vec::new();
        for line in self.queues.iter().rev().flat_map(FairQueue::lines) {
            let mut too_much = Money(u64::MAX);
            for waiter in line {
                if waiter.need.least < too_much {
                    heads.push(waiter.clone());
                    too_much = waiter.need.least;
                    if self.shortage_for(waiter) != Some(Shortage::Spent) {
                        break;
                    }
                }
            }
        }
        for waiter in heads {
            match self.shortage_for(&waiter) {
                // A review that can never fit gets its turn in order to escalate.
                None | Some(Shortage::TooSmall) => {
                    self.queues[usize::from(waiter.finishes_work)].serve(&waiter.repo, &waiter);
                    return Some(waiter);
                }
                Some(Shortage::Reserved) => {
                    let amount = self.amount_for(&waiter.repo, waiter.need);
                    self.edit(&waiter.repo, |balance| {
                        balance.is_contested = balance.shortage(amount, Money(0), false).is_some()
                    });
                }
                Some(Shortage::Spent) => self.tell_of_spent(&waiter),
            }
        }
        self.needs_serving = false;
        None
    }

    fn tell_of_spent(&mut self, waiter: &Waiter) {
        let mut spent = Vec::new();
        self.edit(&waiter.repo, |balance| {
            if balance.shortage(waiter.need.least, Money(0), true) == Some(Shortage::Spent) && !balance.is_told {
                balance.is_told = true;
                spent.push(balance.clone());
            }
        });
        for balance in spent {
            self.change_account(&AccountKey { day: self.today, repo: waiter.repo.clone() }).told.push(balance.name());
            self.newly_spent.push(balance);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn review_that_fits_is_not_held_up_by_one_that_must_wait_for_tomorrow() {
        let mut budgets = Budgets::new(&[Budget::DEFAULT], Vec::new(), Timestamp::UNIX_EPOCH);
        let (repo, opened_at) = (budgets.enrol("repo"), Timestamp::UNIX_EPOCH);
        budgets.balances[0].spent = Money::from_usd(230.0);
        for (name, usd) in [("a", 30.0), ("b", 15.0)] {
            let (review, need) =
                (name.parse().unwrap(), Need { least: Money::from_usd(usd), most: Money::from_usd(usd) });
            budgets.requeue(None, Some(&Waiter { opened_at, review, repo: repo.clone(), need, finishes_work: false }));
        }
        assert_eq!(budgets.next_turn().unwrap().review.as_str(), "b");
    }
}
