"""Groupwise registration: the images of a cohort are each other's intermediate images, and define a mean template."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from medseg_cli.core.annotation import Template
from medseg_cli.core.errors import InputError
from medseg_cli.core.image import Image
from medseg_cli.core.settings import Settings
from medseg_cli.core.settings.transfer import Mirror
from medseg_cli.core.warp import Warp
from medseg_cli.encoder.architecture import ENCODER_NAME
from medseg_cli.encoder.session import Encoder, find_encoder
from medseg_cli.features.local import normalize_vectors
from medseg_cli.registration.cohort_refinement import fit_discriminant, refine_fields, warp_embedding
from medseg_cli.registration.consensus import (
    DisplacementEstimate,
    ImageDescriptors,
    compute_shape_distances,
    get_intermediate_counts,
)
from medseg_cli.registration.consensus_graph import ConsensusGraph, Intermediate, MapFunction
from medseg_cli.registration.constraints import AnnotationGeometry, constrain_to_annotation
from medseg_cli.registration.embedding_pose import PoseEstimate, embed_template
from medseg_cli.registration.extrapolation import extrapolate_displacement
from medseg_cli.registration.image_pyramid import ImagePyramid
from medseg_cli.registration.initialization import TEMPLATE_WEIGHT, InitializedImage, Initializer
from medseg_cli.registration.model import (
    MIN_SIMILARITY,
    EmbeddingModel,
    IntermediateImage,
    RegistrationModel,
    RegistrationResult,
)
from medseg_cli.registration.projection import fit_principal_projection
from medseg_cli.registration.reference_space import ReferenceSpace, get_annotated_keys
from medseg_cli.registration.refinement import get_refinement_stages
from medseg_cli.registration.symmetry import Symmetry, classify_symmetry
from medseg_cli.registration.synthetic_deformations import generate_synthetic_deformations
from medseg_cli.registration.template_conflicts import find_conflicts, get_part_names, remove_parts
from medseg_cli.registration.typicality import compute_signature, compute_similarity_matrix

MAX_INTERMEDIATE_COUNT = 32  # cohort images kept in the model
MAX_SAMPLING_SCALE = 1.5  # pixels per reference pixel at which any later step samples a cohort image
MIN_TEMPLATE_SIMILARITY = {False: 0.3, True: 0.38}  # by whether the encoder is used

_log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class GroupwiseRegistration:
    """`digests`, `images` and `results` are parallel: `templates`, then the accepted cohort images."""

    model: RegistrationModel
    templates: list[Template]  # the reference first, and without the parts that contradict the other templates
    disputed_names: list[str]  # of the parts on which templates disagree with no majority
    digests: list[str]
    images: list[ImagePyramid]
    results: list[RegistrationResult]

    def get_result(self, image: Image) -> RegistrationResult | None:
        """The result for `image`, or None if it is not in the group."""
        return self.results[self.digests.index(image.digest)] if image.digest in self.digests else None


def register_groupwise(
    templates: Sequence[Template], images: Iterable[Image], settings: Settings, map: MapFunction = map
) -> GroupwiseRegistration:
    """Register `templates` and `images` to the most typical template. `images` below `MIN_SIMILARITY` are excluded."""
    encoder = find_encoder(settings.encoder) if templates[0].image.grid.ndim == 2 else None
    templates = _order_templates(templates, encoder, map)
    space, template_count, mirror = ReferenceSpace.from_templates(templates), len(templates), settings.pose.mirror
    symmetry = classify_symmetry(templates[0], space)
    digests, members, embedding_model = _initialize_members(templates, images, space, mirror, symmetry, encoder, map)
    counts = get_intermediate_counts(space.ndim, encoder is not None)

    synthetic = _synthesize_images(members[0], max(counts.minimum + 1 - len(members), 0), map)
    graph = ConsensusGraph(members[1:], synthetic, map)
    graph.connect_ring(counts)
    templates, disputed_names = _constrain_templates(templates, members, graph, map)
    graph.connect_nearest(counts)
    estimates = [members[0].direct_estimate, *graph.estimates]

    def extrapolate_field(k: int) -> np.ndarray:
        if k < template_count:
            return estimates[k].displacement_field
        return extrapolate_displacement(estimates[k], members[k].image, members[k].initialization, space)

    fields = list(map(extrapolate_field, range(len(members))))
    descriptors = [ImageDescriptors(m.descriptors.pixels, space, m.descriptors.embedding) for m in members]
    members = [replace(member, descriptors=empty) for member, empty in zip(members, descriptors, strict=True)]
    del graph  # with it, the cached descriptors
    discriminant = fit_discriminant(members, fields, embedding_model.principal) if embedding_model else None
    embeddings, means = [member.project_tokens(discriminant) for member in members], []
    for stage in get_refinement_stages(space, encoder is not None):
        mean, fields, residuals = refine_fields(members, embeddings, fields, stage, map)
        means.append(mean)

    embedding_residuals: list[np.ndarray | None] = [None] * len(members)
    if embedding_model and discriminant:
        warped = [warp_embedding(e, field, space) for e, field in zip(embeddings, fields, strict=True) if e]
        cohort_mean = normalize_vectors(np.mean(warped, axis=0))
        embedding_model = replace(embedding_model, discriminant=discriminant, cohort_mean=cohort_mean)
        embedding_residuals = [1 - (vectors * cohort_mean).sum(axis=-1) for vectors in warped]
    weights = [np.minimum(estimate.consensus_weight, 1) for estimate in estimates]
    refined = [DisplacementEstimate(field, weight) for field, weight in zip(fields, weights, strict=True)]
    results = [m.build_result(refined[k], residuals[k], embedding_residuals[k]) for k, m in enumerate(members)]

    selected = [template_count + k for k in _select_diverse_estimates(refined[template_count:], space)]
    sources = [(descriptors[0], estimates[0]), *synthetic, *((descriptors[k], refined[k]) for k in selected)]
    model = RegistrationModel(
        space,
        [_store_intermediate(*source) for source in sources],
        1 + len(synthetic) + min(len(selected), counts.diverse),
        means,
        tuple(_store_intermediate(descriptors[k], estimates[k]) for k in range(1, template_count)),
        embedding_model,
        symmetry,
    )
    return GroupwiseRegistration(model, templates, disputed_names, digests, [m.image for m in members], results)


def _store_intermediate(descriptors: ImageDescriptors, estimate: DisplacementEstimate) -> IntermediateImage:
    return IntermediateImage(descriptors.pixels, estimate, descriptors.embedding)


def _order_templates(templates: Sequence[Template], encoder: Encoder | None, map: MapFunction) -> list[Template]:
    """Order by content: first the most typical of those that annotate the most parts, then by digest."""
    ordered = sorted(templates, key=lambda template: template.image.digest)
    if len(ordered) == 1:
        return ordered
    signatures = list(map(lambda template: compute_signature(template.image, encoder), ordered))
    typicality = compute_similarity_matrix(signatures).mean(axis=0)
    if encoder:
        pairs = zip(ordered, signatures, strict=True)
        ordered = [replace(template, image=replace(template.image, embedding=tokens)) for template, tokens in pairs]
    index = max(range(len(ordered)), key=lambda k: (len(get_annotated_keys(ordered[k])), typicality[k]))
    return [ordered.pop(index), *ordered]


def _initialize_members(
    templates: Sequence[Template],
    images: Iterable[Image],
    space: ReferenceSpace,
    mirror: Mirror,
    symmetry: Symmetry,
    encoder: Encoder | None,
    map: MapFunction,
) -> tuple[list[str], list[InitializedImage], EmbeddingModel | None]:
    """The digests and initializations of the templates and the accepted `images`, and the preliminary model."""
    reference = templates[0].image
    embeddings = embed_template(encoder, reference, space) if encoder else None
    initializer = Initializer(space, reference, mirror, symmetry, encoder, embeddings)
    template_digests = {template.image.digest for template in templates}

    def estimate_pose(image: Image) -> tuple[str, ImagePyramid, PoseEstimate]:
        pyramid = ImagePyramid(image)
        pose = initializer.estimate_pose(image, pyramid)
        pyramid.discard_fine_levels(pyramid.get_spacing(pose.initialization.to_image) / MAX_SAMPLING_SCALE)
        return image.digest, pyramid, pose

    posed = list(map(estimate_pose, [template.image for template in templates[1:]]))
    posed += map(estimate_pose, (image for image in images if image.digest not in template_digests))
    model = None
    if embeddings:
        tokens = [pose.tokens for *_, pose in posed if pose.tokens and pose.similarity >= MIN_SIMILARITY]
        principal = fit_principal_projection([embeddings[1], *tokens])
        model = EmbeddingModel(ENCODER_NAME, *embeddings, principal, principal, np.empty(0))
    projection = model.principal if model else None
    first = initializer.initialize_template(projection)
    members = [first, *map(lambda entry: initializer.initialize_image(entry[1], entry[2], first, projection), posed)]
    for template, member in zip(templates, members, strict=False):
        if (similarity := member.pose_estimate.similarity) < (minimum := MIN_TEMPLATE_SIMILARITY[bool(encoder)]):
            raise InputError(
                f"template {template.name} does not show the anatomy of {templates[0].name} "
                f"(similarity {similarity:.2f}, minimum {minimum}); remove one of them"
            )
    digests = [reference.digest, *(digest for digest, *_ in posed)]
    accepted = [k for k, m in enumerate(members) if k < len(templates) or m.pose_estimate.similarity >= MIN_SIMILARITY]
    return [digests[k] for k in accepted], [members[k] for k in accepted], model


def _constrain_templates(
    templates: Sequence[Template], members: Sequence[InitializedImage], graph: ConsensusGraph, map: MapFunction
) -> tuple[list[Template], list[str]]:
    """Fix the templates' estimates in `graph` by their annotations. Returns them without conflicts, and disputes."""
    templates, disputed_names, space = list(templates), [], members[0].space
    if len(templates) == 1:
        return templates, []
    estimates = [members[0].direct_estimate, *graph.estimates]
    geometries = list(
        map(
            lambda t, m: AnnotationGeometry.from_template(t, m.initialization.to_image),
            templates,
            members[: len(templates)],
        )
    )
    positions, reliabilities = [], []
    for geometry, estimate in zip(geometries, estimates, strict=False):
        inverse = space.build_warp(estimate.displacement_field).inverse()
        positions.append({part: inverse(points).mean(axis=0) for part, points in geometry.point_sets.items()})
        weights = estimate.consensus_weight
        reliabilities.append(
            {part: float(space.sample_field(weights, p[None])[0]) for part, p in positions[-1].items()}
        )
    for conflict in find_conflicts(positions, reliabilities, space.roi_diagonal):
        index, names = conflict.template_index, get_part_names(templates[conflict.template_index], conflict.parts)
        _log.warning(
            "template %s contradicts the other templates on %s; that part of its annotation is ignored",
            templates[index].name,
            ", ".join(names),
        )
        disputed_names += [name for name in names if conflict.disputed and name not in disputed_names]
        templates[index] = remove_parts(templates[index], conflict.parts)
        for part in conflict.parts:
            del geometries[index].point_sets[part]

    def constrain_estimate(k: int) -> DisplacementEstimate:
        field = extrapolate_displacement(estimates[k], members[k].image, members[k].initialization, space)
        field = constrain_to_annotation(field, space, geometries[0], geometries[k])
        return DisplacementEstimate(field, np.full_like(space.roi_weights, TEMPLATE_WEIGHT))

    for index, estimate in enumerate(list(map(constrain_estimate, range(1, len(templates))))):
        graph.fix_estimate(index, estimate)
    return templates, disputed_names


def _synthesize_images(template: InitializedImage, count: int, map: MapFunction) -> list[Intermediate]:
    space, embedding = template.space, template.descriptors.embedding

    def deform_template(warp: Warp) -> Intermediate:
        field = warp.inverse()(space.control_points) - space.control_points
        descriptors = ImageDescriptors.from_image(template.image, template.initialization, space, embedding, warp)
        return descriptors, DisplacementEstimate(field, np.ones_like(space.roi_weights))

    return list(map(deform_template, generate_synthetic_deformations(space, count)))


def _select_diverse_estimates(estimates: Sequence[DisplacementEstimate], space: ReferenceSpace) -> list[int]:
    """Indices in farthest-point order of shape distance, weighted by mean consensus weight."""
    weights = np.array([space.compute_roi_mean(estimate.consensus_weight) for estimate in estimates])
    distances = compute_shape_distances(estimates, estimates, space)
    selected: list[int] = []
    for _ in estimates[:MAX_INTERMEDIATE_COUNT]:
        scores = weights**4 * (np.abs(distances[selected]).min(axis=0) if selected else 1)
        scores[selected] = -1
        selected.append(int(scores.argmax()))
    return selected
