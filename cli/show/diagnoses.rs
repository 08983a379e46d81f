//! What `brake1 doctor` found, in words.

use brake1_common::text::visible;
use console::style;

use super::{in_words, table::table};
use crate::doctor::{Diagnosis, Health};

pub fn diagnoses(diagnoses: &[Diagnosis]) -> String {
    let row = |Diagnosis { name, result, detail }: &Diagnosis| {
        let word = match result {
            Health::Ok => style(in_words(result)).green(),
            Health::Warning => style(in_words(result)).yellow(),
            Health::Failed => style(in_words(result)).red().bold(),
        };
        [word.to_string(), visible(name), visible(detail)]
    };
    table(&diagnoses.iter().map(row).collect::<Vec<_>>(), &[])
}
