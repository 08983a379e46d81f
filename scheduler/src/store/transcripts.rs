//! Transcripts are written once, apart from their review, and are read only to resume, to carry or to be shown.
//! A record has the form that its transcript had in the worker's report.

use brake1_common::{ids::ClaimId, transcript::Transcript};

use super::{Store, Table, Write, tables::decode};

impl Write {
    pub fn transcript(run: ClaimId, transcript: Option<&Transcript>) -> Self {
        let key = run.0.to_string();
        transcript
            .map_or_else(|| Self::delete(Table::Transcripts, &key), |own| Self::put(Table::Transcripts, &key, own))
    }
}

impl dyn Store {
    /// A transcript that cannot be read counts as missing, since nothing but money depends on one.
    pub(crate) async fn transcript(&self, run: ClaimId) -> anyhow::Result<Option<Transcript>> {
        let key = run.0.to_string();
        let bytes = self.get(Table::Transcripts, &[&key]).await?.pop().flatten();
        Ok(bytes.and_then(|bytes| decode(&key, &bytes).inspect_err(|fault| tracing::warn!("{fault}")).ok()))
    }

    /// The whole transcript of a job that has had these runs, oldest first.
    pub(crate) async fn joined_transcript(&self, runs: &[ClaimId]) -> anyhow::Result<Option<Transcript>> {
        let mut found = Vec::new();
        for run in runs {
            found.push(self.transcript(*run).await?);
        }
        Ok(found.into_iter().collect::<Option<Vec<_>>>().and_then(Transcript::joined))
    }
}
