//! `cytarium._core`: arrays in, arrays out. `python/cytarium/_core.pyi` states the types.

mod arrays;
mod batches;
mod errors;
mod events;
mod gating_fit;
mod gpu;
mod mondrian;
mod nodes;
mod runtime;
mod som;
mod splice;
mod stretches;
mod summary;

use pyo3::prelude::*;

#[pymodule]
mod _core {
    #[pymodule_export]
    use crate::batches::{batch_moments, correct_batches};
    #[pymodule_export]
    use crate::errors::NotFinite;
    #[pymodule_export]
    use crate::events::{Decoder, Field, Transform, mix, transform};
    #[pymodule_export]
    use crate::gating_fit::{
        agreement, branch_histograms, centres, cut_posteriors, histograms, populations,
        tree_branches, tree_ends, valleys,
    };
    #[pymodule_export]
    use crate::gpu::{ScaledCodes, shaders, split_rows, take_rows};
    #[pymodule_export]
    use crate::mondrian::{
        Classifier, CutPrior, DrawnTrees, Draws, Tally, Tolerance, Votes, draw_cuts, draw_trees,
        labels_of,
    };
    #[pymodule_export]
    use crate::nodes::{Merges, Phase, Surface, hierarchy, sum_squares, tsne};
    #[pymodule_export]
    use crate::runtime::{set_threads, simd_level, simd_levels, threads};
    #[pymodule_export]
    use crate::som::{Index, Projector, relocate, smooth_totals};
    #[pymodule_export]
    use crate::splice::splice_parquet;
    #[pymodule_export]
    use crate::stretches::{best_stretches, under_octiles};
    #[pymodule_export]
    use crate::summary::{
        HeldMedians, Medians, NearestCells, Tails, in_polygon, paint, rank_tests, rasterize, tally,
        true_rows,
    };

    #[pymodule_export]
    const CLIP: f32 = cytarium_core::som::CLIP;
    #[pymodule_export]
    #[allow(non_upper_case_globals)]
    const version: &str = env!("CARGO_PKG_VERSION");
}
