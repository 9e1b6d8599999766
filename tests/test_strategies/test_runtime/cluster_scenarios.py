"""Scenarios that run in every task of a cluster, on the embedded runtime and on TensorFlow."""

from tests.test_strategies.test_runtime.scenarios import local, numbered, raises, read_all

TASKS = [f"/job:worker/replica:0/task:{index}/device:CPU:0" for index in range(4)]


def multi_worker(rt):
    strategy = rt.MultiWorkerMirroredStrategy()
    task = strategy.cluster_resolver.task_id
    x = numbered(rt, strategy)
    with strategy.scope():
        v = rt.Variable([10.0 + task, 0.0], aggregation=rt.VariableAggregation.MEAN)
        total = rt.Variable(
            [0.0, 0.0],
            synchronization=rt.VariableSynchronization.ON_READ,
            aggregation=rt.VariableAggregation.SUM,
        )
        optimizer = rt.Optimizer("adagrad", "keras", learning_rate=0.5)

    def step(x):
        v.assign_add(x)
        total.assign_add(x)
        optimizer.apply_gradients([(x, v)])
        return rt.get_replica_context().all_reduce("SUM", {"x": x})

    def uneven(context):
        return rt.Dataset.range(5).shard(2, context.input_pipeline_id).batch(2)

    def shares(dataset):
        return read_all(rt, dataset, strategy.experimental_local_results)

    return [
        (task, strategy.num_replicas_in_sync, strategy.extended.worker_devices, rt.evaluate(v)),
        local(rt, strategy, strategy.run(step, (x,))),
        rt.evaluate([v, total.read_value(), strategy.reduce("MEAN", x, 0), strategy.gather(x, 0)]),
        shares(strategy.experimental_distribute_dataset(rt.Dataset.range(11).batch(8))),
        shares(strategy.experimental_distribute_dataset(rt.Dataset.range(5).batch(4))),
        shares(strategy.distribute_datasets_from_function(uneven)),
    ]


def parameter_server(rt):
    strategy = rt.ParameterServerStrategyV2()
    coordinator = rt.ClusterCoordinator(strategy)
    with strategy.scope():
        variables = [rt.Variable(0) for _ in range(3)]

    @rt.function
    def step(amount):
        return {"new": strategy.run(lambda: rt.identity(variables[1].assign_add(amount)))}

    results = [coordinator.schedule(step, args=(rt.constant(n),)) for n in range(4)]
    coordinator.join()
    last = coordinator.fetch([coordinator.schedule(step, kwargs={"amount": 10}), "plain"])
    return [
        strategy.num_replicas_in_sync,
        [v.device for v in variables],
        rt.evaluate(variables),
        (len(coordinator.fetch(results)), last),
        raises(ValueError, lambda: coordinator.schedule(step, (results[0],)).fetch()),
    ]


def remote_devices(rt):
    seen = []
    with rt.graph_mode():
        workers, _ = rt.create_local_cluster(2, 0)
        with rt.device(TASKS[0]):
            counter = rt.Variable(0, dtype="int64")
            datasets = [rt.Dataset.range(3), rt.Dataset.range(3).map(counter.assign_add)]
        copies = [rt.replicate(dataset, [TASKS[1]])[TASKS[1]] for dataset in datasets]
        with rt.device(TASKS[1]):
            plain, capturing = map(rt.make_initializable_iterator, copies)
            element = plain.get_next()
        with rt.Session(workers[0].target) as session:
            session.run(plain.initializer)
            seen += [session.run(element) for _ in range(3)]
            seen.append(raises(rt.OutOfRangeError, lambda: session.run(element)))
            seen.append(raises(rt.OpError, lambda: session.run(capturing.initializer)))

    rt.join_new_workers(2)
    with rt.device(TASKS[0]):
        count = rt.Variable(0)
        dataset = rt.Dataset.range(3).map(lambda _: count.assign_add(1))
    for device, copy in [(TASKS[0], dataset), *rt.replicate(dataset, TASKS[1:3]).items()]:
        with rt.device(device):
            seen.append((read_all(rt, copy), rt.identity(1).device))
    seen.append(rt.OneDeviceStrategy(TASKS[1]).run(lambda: rt.identity(1).device))
    return seen, raises(rt.InvalidArgumentError, lambda: rt.replicate(dataset, [TASKS[3]]))
